"""The routes of shares."""

from fastapi import APIRouter

router = APIRouter(tags=["shares"])
