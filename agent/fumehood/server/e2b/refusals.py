"""Refuses the parts of E2B that have no route here, and says what to use in their place."""

from typing import NoReturn

from fastapi import APIRouter, Request

from ..errors import ApiError, unsupported

router = APIRouter()

_MISSING = {
    "templates": (
        "custom templates",
        "Use a snapshot as the template, or add to sandbox.system_packages or packages.allow in the policy.",
    ),
    "volumes": ("volumes", "Use `files.write`, or a [datasets.NAME] in the policy."),
    "secrets": ("stored secrets", "Pass `envs` to `create`."),
    "watch": ("watching folders", "Use `files.list`."),
    "terminals": ("terminals (PTYs)", "Use `commands.run`, with `stdin=True` to send it input."),
    "network": ("internet access or exposed ports", "Sandboxes are offline, so leave that option out."),
    "mcp": ("E2B's MCP gateway", "Add the server as [mcp.NAME] in the policy, and cells can call its tools."),
    "git": (
        "git or git remotes",
        "Use `files.write`. For local repositories, add git to sandbox.system_packages.",
    ),
    "iam": ("workload identities", "Sandboxes are offline, so leave `iam` out."),
    "reboot": ("saving or resuming the files alone", "Leave the mode out, which keeps the variables too."),
}
_PATH_WORDS = {
    "template": "templates",
    "volume": "volumes",
    "secret": "secrets",
    "Watch": "watch",
    "Process/Update": "terminals",
}


def missing(feature: str) -> ApiError:
    """Return the error for a feature of E2B that fumehood lacks."""
    return unsupported(*_MISSING[feature])


@router.api_route("/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"], response_model=None)
async def refuse(path: str, request: Request) -> NoReturn:
    """Refuse any other request. A 404 would tell the SDKs that a sandbox or a file does not exist."""
    for word, feature in _PATH_WORDS.items():
        if word in path:
            raise missing(feature)
    raise unsupported(f"{request.method} /{path:.100} of E2B's API")
