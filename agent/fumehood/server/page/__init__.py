"""The web page."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from ..services import Services


@contextlib.asynccontextmanager
async def mount(app: FastAPI, services: Services) -> AsyncIterator[None]:
    """Adds the routes, for as long as the server runs."""
    yield
