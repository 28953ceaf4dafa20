"""The routes of runs."""

from fastapi import APIRouter

router = APIRouter(tags=["runs"])
