"""The routes of notes."""

from fastapi import APIRouter

router = APIRouter(tags=["notes"])
