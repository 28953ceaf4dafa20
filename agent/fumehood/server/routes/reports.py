"""The routes of reports."""

from fastapi import APIRouter

router = APIRouter()
