"""Which of the places with a name is meant."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from fumehood.tools.context import ToolError

_OTHERS_SHOWN = 5
_HAN = re.compile("[\u3400-\u9fff]")
_RANK = re.compile("(?<=..)(特别行政区|(壮族|回族|维吾尔)?自治区|省|市|区|县)$")


@dataclass(frozen=True, kw_only=True)
class Place:
    id: str
    name: str
    regions: Sequence[str | None]
    """From the smallest to the country."""
    latitude: float
    longitude: float
    zone: ZoneInfo
    country_code: str | None = None
    population: int = 0

    @property
    def label(self) -> str:
        """In the form that the `city` argument takes."""
        parts = {stem(self.name): self.name}
        for region in filter(None, self.regions):
            parts.setdefault(stem(region), region)
        return ", ".join(parts.values())

    def today(self) -> datetime.date:
        return datetime.datetime.now(self.zone).date()

    def is_in(self, region: str) -> bool:
        return stem(region) in {stem(each) for each in (*self.regions, self.country_code) if each}


def is_chinese(text: str) -> bool:
    return bool(_HAN.search(text))


def stem(name: str) -> str:
    """The same for 北京 and 北京市, and for Xi'an and xian."""
    return _RANK.sub("", "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold()))))


def split_city(city: str) -> tuple[str, list[str]]:
    """The name, and the regions that follow it."""
    name, *regions = (part.strip() for part in re.split("[,，、]", city))
    if not name:
        raise ToolError('Give a city, such as "Paris" or "Paris, Texas".')
    return name, list(filter(None, regions))


def choose(name: str, regions: Sequence[str], found: Sequence[Place]) -> tuple[Place, list[str]]:
    """The best place, and the labels of its namesakes."""
    if not found:
        raise ToolError(
            f"No place is called {name!r}. Check the spelling, or try its English name. "
            "A region or country goes after it, behind a comma."
        )
    fitting = [place for place in found if all(map(place.is_in, regions))]
    if not fitting:
        raise ToolError(
            f"No {name!r} was found in {', '.join(regions)}. There are: {'; '.join(_labels(found))}."
        )
    chosen = fitting[0]
    names = (stem(name), stem(chosen.name))
    return chosen, _labels(
        [each for each in fitting if stem(each.name) in names and each.label != chosen.label]
    )


def _labels(places: Sequence[Place]) -> list[str]:
    labels = list(dict.fromkeys(place.label for place in places))
    rest = len(labels) - _OTHERS_SHOWN
    return labels[:_OTHERS_SHOWN] + ([f"and {rest} more"] if rest > 0 else [])
