"""Describes the attached files to a model before its first step. The sandbox does the reading.

`catalog` gets each file's `entry`, `items` groups and ranks them, and `layout` shares the tokens among the
texts that `folders`, `tables` and `documents` write. `datasets` adds the columns of mounted data.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from fumehood.session.session import Session
from fumehood.store.catalog_cache import CatalogCache
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..prompt import SMALL_WINDOW
from . import datasets
from .catalog import Catalog
from .entry import Entry, Profile
from .items import Item, find_items, ranked
from .layout import SEARCH_ADVICE, Layout, has_detail
from .library import LibraryCatalog

_MAX_TOKENS = 3000
_MAX_NAMED_FILES = 50  # The list of files ahead of the profile names this many.
_MAX_DETAILED_FILES = 40
_MAX_DATASET_CHARS = 6000

Columns = dict[str, dict[str, str]]


class TableProfiles:
    """Tells the model of each input once, and later of those that a question needs in more detail."""

    def __init__(
        self,
        session: Session,
        cache: CatalogCache | None = None,
        library: LibraryCatalog | None = None,
        *,
        files: Sequence[File] | None = None,
    ) -> None:
        """`files` are files of the working folder, to describe in place of the inputs."""
        self._session = session
        self.catalog = Catalog(session, cache, library, files=files)
        self._announced: set[str] = set()
        self._surveyed: set[str] = set()
        self._mentioned: set[str] = set()
        """The first line of each paragraph that the model has."""
        self._told: set[str] = set()
        """Those of them to which telling it again would add nothing."""

    @property
    def columns(self) -> Columns:
        """The type of each column, for the main table of each file that has been read in full."""
        found = {}
        for name, entry in self.catalog.entries.items():
            tables = [table for table in entry.tables if not (table.is_listed_only or table.error)]
            if tables and entry.kind == "table":
                table = min(tables, key=lambda table: bool(table.text) or table.width < 2)
                found[name] = {column.name: column.type for column in table.columns}
        return found

    def resume(self, names: Iterable[str], profiles: Iterable[str]) -> None:
        """Take note of the inputs that the model was told of before, and of the profiles that it has."""
        self._announced.update(names)
        for profile in profiles:
            self._remember(profile)

    def describe_new(self, question: str, window: int, cancel: CancellationToken) -> str:
        """Return the profile of the new inputs, and of earlier ones whose detail the question needs."""
        sizes = self.catalog.sizes
        new = [name for name in sizes if name not in self._announced]
        has_more = any(line.endswith(SEARCH_ADVICE) for line in self._mentioned)
        text = self.describe(new, question, window, cancel, earlier=list(sizes) if has_more else ())
        if datasets.HEADING not in self._mentioned:
            chars = min(window // 2, _MAX_DATASET_CHARS)
            columns = datasets.describe_columns(self._session.runner.datasets, self.catalog, chars, cancel)
            text = "\n\n".join(filter(None, [columns, text]))
        if cancel.is_set():
            return ""
        self._announced.update(new)
        self._mentioned.add(datasets.HEADING)
        self._remember(text)
        return text

    def describe(
        self,
        names: Sequence[str],
        question: str,
        window: int,
        cancel: CancellationToken,
        earlier: Sequence[str] = (),
    ) -> str:
        """Return the profile of some inputs, sized for a context of `window` tokens."""
        is_brief, memory = bool(question) and window <= SMALL_WINDOW, self._session.policy.limits.memory
        layout = Layout(self.catalog.sizes, memory, question, is_brief=is_brief)
        everything, new = list(dict.fromkeys([*names, *earlier])), set(names)
        is_many = len(names) > _MAX_NAMED_FILES

        def is_wanted(item: Item) -> bool:
            if item.name in new or any(other.file in new for other in item.alike):
                return bool(item.entry) or kind_of(item.name) != "other" or (is_many and item.is_relevant)
            return item.is_relevant and self._is_untold(item, layout)

        def wanted() -> list[Item]:
            return list(filter(is_wanted, find_items(everything, self.catalog.entries, question)))

        self._survey(everything, question, cancel)
        items = wanted()
        best = list(dict.fromkeys(item.name for item in ranked(items) if kind_of(item.name) != "other"))
        if unread := [name for name in best[:_MAX_DETAILED_FILES] if not self.catalog.has_in_full(name)]:
            self.catalog.read(unread, cancel, is_full=True)
            items = wanted()
        # Each question may add detail, which must not crowd out the work.
        tokens = min(window // 6, _MAX_TOKENS if names else _MAX_TOKENS // 2)
        return layout.write(items, tokens, names if is_many else ())

    def _survey(self, names: Sequence[str], question: str, cancel: CancellationToken) -> None:
        """Read the files in full if the budget allows, and otherwise glance at the tables among them."""
        names = [name for name in names if name not in self._surveyed and kind_of(name) != "other"]
        if len(self.catalog.affordable(names, is_full=True)) == len(names):
            self.catalog.read(names, cancel, is_full=True)
        else:
            tables = [name for name in names if kind_of(name) in ("table", "text")]
            by_name = ranked(find_items(tables, {}, question))
            self.catalog.read((item.name for item in by_name), cancel, is_full=False)
        if not cancel.is_set():
            self._surveyed.update(names)

    def _is_untold(self, item: Item, layout: Layout) -> bool:
        if not self.catalog.has_in_full(item.name):
            return True
        text = layout.short(item) if item.table and item.table.is_listed_only else layout.head(item)
        return text.partition("\n")[0] not in self._told

    def _remember(self, profile: str) -> None:
        for paragraph in profile.split("\n\n"):
            head = paragraph.removeprefix("df = ").partition("\n")[0]
            # Without detail the second time too, it has no more to give.
            if has_detail(paragraph) or head in self._mentioned or not head.startswith("load_table"):
                self._told.add(head)
            self._mentioned.add(head)


class TableProfiler(TableProfiles):
    """The profile of some inputs, apart from any question. Those in `tried` are read whatever their names."""

    def __init__(self, session: Session, names: Iterable[str], *, tried: Iterable[str] = ()) -> None:
        super().__init__(session)
        self.catalog.read(tried, cancel := CancellationToken(), is_full=True)
        self.text = self.describe(list(names), "", session.policy.model.context_window, cancel)

    @property
    def entries(self) -> list[Entry]:
        """The entry of each file that was read."""
        return list(self.catalog.entries.values())

    @property
    def tables(self) -> list[dict[str, Any]]:
        """Each table or unreadable file as JSON data, with the names of the files that are `alike`."""
        found = []
        for item in find_items(list(self.catalog.entries), self.catalog.entries, ""):
            error = item.entry and (item.entry.error or item.entry.problem)
            if item.table or error:
                table = (item.table or Profile(error=error or None)).model_dump()
                alike = [other.file for other in item.alike]
                found.append(
                    {
                        "file": item.name,
                        **table,
                        "rows": table["rows"] or 0,
                        "alike": alike,
                        "differing": item.differing,
                    }
                )
        return found


def is_table(name: str) -> bool:
    """Return whether a file's name is that of a table, and not of a hidden file or of Excel's lock."""
    return kind_of(name) == "table"
