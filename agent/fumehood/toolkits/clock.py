"""Defines the `get_current_time` tool."""

import difflib
import functools
import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Annotated

from pydantic import Field

from fumehood.tools.context import ToolError
from fumehood.tools.decorator import tool

_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(\d\d?)(?::?([0-5]\d))?")
_ALIASES = {"beijing": "Asia/Shanghai", "北京": "Asia/Shanghai", "北京时间": "Asia/Shanghai", "z": "UTC"}


@tool(idempotent=True)
def get_current_time(timezone: Annotated[str, Field(max_length=100)] = "UTC") -> str:
    """The current date and time, in ISO 8601.

    Args:
        timezone: A name such as Asia/Shanghai, or an offset such as +08:00.
    """
    return datetime.now(_find_zone(timezone)).isoformat(timespec="seconds")


def _find_zone(name: str) -> tzinfo:
    wanted = name.strip().lower()
    if wanted in ("", "utc"):
        return UTC
    if (offset := _OFFSET.fullmatch(wanted)) and int(offset[2]) < 24:
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-span if offset[1] == "-" else span)
    wanted, zones = wanted.replace(" ", "_"), _zones_by_lower_name()
    if wanted in zones:
        return zoneinfo.ZoneInfo(zones[wanted])
    cities = [zone for key, zone in zones.items() if key.endswith(f"/{wanted}")]
    close = cities or [zones[key] for key in difflib.get_close_matches(wanted, zones, n=3, cutoff=0.7)]
    hint = f"Did you mean {' or '.join(close)}?" if close else "Use a name such as Asia/Shanghai, or +08:00."
    raise ToolError(f"There is no time zone {name!r}. {hint}")


@functools.cache
def _zones_by_lower_name() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()} | _ALIASES
