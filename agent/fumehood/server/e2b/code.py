"""The sandbox routes that run code and manage contexts."""

from fastapi import APIRouter

router = APIRouter()
