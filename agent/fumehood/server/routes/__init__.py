"""The server's routes, with one module for each resource.

A new route goes in its resource's module, and a new module's router in `ROUTERS`. Every route needs a caller,
unless `auth.middleware` lists its path as open. `app` adds /mcp, whose route has a lifetime of its own.
"""

from . import (
    analyses,
    charts,
    conversation_files,
    conversations,
    library,
    notes,
    page,
    projects,
    reports,
    runs,
    sandboxes,
    schedules,
    shares,
    status,
    tables,
    tools,
    work,
)

ROUTERS = (
    sandboxes.router,
    sandboxes.snapshots_router,
    tools.router,
    status.router,
    conversations.router,
    work.router,
    conversation_files.router,
    tables.router,
    reports.router,
    projects.router,
    library.router,
    notes.router,
    analyses.router,
    runs.router,
    schedules.router,
    shares.router,
    charts.router,
    page.router,
)
