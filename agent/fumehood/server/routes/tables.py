"""The routes of tables."""

from fastapi import APIRouter

router = APIRouter()
