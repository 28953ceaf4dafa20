"""The routes of analyses."""

from fastapi import APIRouter

router = APIRouter(tags=["analyses"])
