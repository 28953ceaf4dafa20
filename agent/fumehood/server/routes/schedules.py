"""The routes of schedules."""

from fastapi import APIRouter

router = APIRouter(tags=["schedules"])
