"""The routes of charts."""

from fastapi import APIRouter

router = APIRouter()
