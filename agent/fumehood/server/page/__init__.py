"""The web page."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from ..services import Services
from . import assets, routes


@contextlib.asynccontextmanager
async def mount(app: FastAPI, services: Services) -> AsyncIterator[None]:
    """Adds the routes, for as long as the server runs."""
    app.include_router(assets.router(), include_in_schema=False)
    app.include_router(routes.router, prefix="/page", include_in_schema=False)
    yield
