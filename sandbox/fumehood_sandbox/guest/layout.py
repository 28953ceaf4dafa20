"""The paths, names and limits on which the host and the guest agree."""

import re

WORK = "/mnt/data"
WORK_ALIAS = "/home/user"  # A link to WORK, since code written for E2B spells this folder out.
INPUTS = "/mnt/inputs"
PACKAGES = ".fumehood-packages"  # The folder in INPUTS that holds what `%pip install` has added.
DATASETS = "/mnt/datasets"
SCRATCH = "/mnt/scratch"
SPILL = f"{SCRATCH}/.spill-"  # The start of the name of each folder to which a library spills.
HOME = "/tmp/home"

MAX_OUTPUTS = 10_000
MAX_NAME_BYTES = 1024
MAX_DISPLAYS = 1000
MAX_DISPLAY_BYTES = 30 * 2**20
# The passing states of progress lines, which are shown live and do not count against `limits.output`.
MAX_PREVIEW_BYTES = 4 * 2**20
# A file or folder in scratch space counts as at least this much, which bounds their number.
MIN_SCRATCH_FILE = 128 * 2**10
MAX_PLOTLY_BYTES = 10 * 2**20
TABLE_TYPE = "application/vnd.fumehood.table+json"
CHART_TEXTS_TYPE = "application/vnd.fumehood.chart+json"
# Only for a cell that wants its results in full: a DataFrame's values, a chart's, and a mark with no content.
COLUMNS_TYPE = "application/vnd.fumehood.columns+json"
PLOT_TYPE = "application/vnd.fumehood.plot+json"
RESULT_TYPE = "application/vnd.fumehood.result"
PLOTLY_TYPE = "application/vnd.plotly.v1+json"
PLOTLY_SUFFIX = ".plotly.json"

# Controls, direction overrides, surrogates (bytes that were not UTF-8) and Windows' separator.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\\\\]")


def is_safe_name(name: str) -> bool:
    """Return whether `name` is a relative path that stays inside its folder and is safe to display."""
    return (
        not _UNSAFE.search(name)
        and len(name.encode()) <= MAX_NAME_BYTES
        and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in name.split("/"))
    )


def library_memory(memory: int) -> int:
    """Return the memory that DuckDB or Polars may use before it spills.

    The checkpoint keeps what the library held before the cell, so there must be room for this twice.
    """
    return memory * 2 // 5


def library_scratch(scratch: int) -> int:
    """Return how much a library may spill. It is under the cap, since its own error costs no rollback."""
    return scratch * 9 // 10
