"""Suggests a fix for a cell: the nearest column, name or file, a missing import, or rows to drop."""

import difflib
import os
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from itertools import islice
from subprocess import CalledProcessError
from typing import Any

from ..layout import DATASETS
from ..pip import split_install
from . import packages
from .tracebacks import CELL_PREFIX

_MAX_COMPARED = 2000
_MAX_LISTED = 30
_QUOTED = re.compile(r"""['"`]([^'"`\n]{1,100})['"`]|Column not found: (.{1,100})""")
_IMPORTS = {
    "pd": "import pandas as pd",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
    "sm": "import statsmodels.api as sm",
    "smf": "import statsmodels.formula.api as smf",
    "px": "import plotly.express as px",
    "go": "import plotly.graph_objects as go",
    "nx": "import networkx as nx",
    "xgb": "import xgboost as xgb",
    "stats": "from scipy import stats",
    **{name: f"import {name}" for name in ("pandas", "numpy", "scipy", "duckdb")},
}
# Searched for a name, if the code has imported anything from their package.
_MODULES = (
    *("scipy.stats", "sklearn.metrics", "sklearn.model_selection", "sklearn.preprocessing"),
    *("sklearn.linear_model", "sklearn.ensemble", "sklearn.impute", "sklearn.cluster", "numpy"),
)
# Common mistakes, by a pattern in the error's message. Many come from older releases of the libraries.
_KNOWN_FIXES = {
    r"'DataFrame' object has no attribute 'append'": "Use pd.concat.",
    r"has no attribute 'iteritems'": "Use .items().",
    r"has no attribute 'applymap'": "Use .map().",
    r"fillna\(\) got an unexpected keyword argument 'method'": "Use .ffill() or .bfill().",
    r"unexpected keyword argument 'squared'": "Use sklearn.metrics.root_mean_squared_error.",
    r"unexpected keyword argument 'sparse'": "The argument is now sparse_output.",
    r"Invalid frequency: [MQY]\b": "Write the frequency as ME, QE or YE.",
    r"Expected (a 2-dimensional container|2D array)": "Pass the features as a DataFrame: df[['x']].",
    r"truth value of (a Series|an array)": "Combine conditions with & and |, each in brackets.",
    r"Can only use \.dt accessor": "Convert the column with pd.to_datetime first.",
    r"not 'Period'|of type Period": "Turn the periods into text first, with .astype(str).",
    r"No such file.*\.(?i:ttf|ttc|otf)'": "Leave the font out: Chinese text works without one.",
    r"Bin labels must be one fewer": "Give one more edge than labels.",
    r"(?i)kaleido": "Plotly cannot write pictures here. Use fig.show(), or matplotlib for a picture file.",
    r"(?i)graphviz|pydot": "Graphviz is not installed. Use xgboost.plot_importance, or networkx.draw.",
    r"No module named '(fpdf|weasyprint|pdfkit|docx2pdf|xhtml2pdf)'": 'Use reportlab, as guide("pdf") shows.',
    r"\blib[\w.+-]+: cannot open shared object file": "A system library is missing, and no cell can add it. "
    "The policy's sandbox.system_packages can, as libgomp1 gives libgomp.so.1.",
    r"^unsupported operating system": "fit_text does not work here. Set the font's size yourself.",
}
_MISSING = re.compile(r"contains? NaN|infs or NaNs|inf or nans|non-finite values|NaN to integer")
_TEXT = re.compile(r"could not convert|with string dtype|dtype 'str'|for dtype 'object'|and 'str'", re.I)
_TARGETS = re.compile(r"^[^=\n]+(?==(?!=))", re.MULTILINE)
_PAIRED = re.compile(r"pearsonr|spearmanr|kendalltau|corrcoef|linregress|ttest_rel|wilcoxon|fit\(")
_INSTALLS = re.compile(r"\b(?:pip3?|conda|mamba|apt|apt-get|npm)\W{1,6}(?:-[\w-]{1,30}\W{1,6}){0,5}install\b")
_NEEDS_NETWORK = re.compile(r"\b(?:pip3?|conda|uv|curl|wget|git clone)\b")
# The host answers these lines, and says for itself what went wrong.
_HOST_INSTALLS = re.compile(r"(?m)^[ \t]*(?:\w+ ?= ?)?[%!](?:\S+ -m )?(?:uv )?pip.*")
_MAX_ADDED = 5
_added: dict[str, str] = {}


def add(hint: str, *, about: str = "") -> None:
    """Add a hint to the running cell's result. It replaces an earlier one `about` the same thing."""
    _added.pop(about or hint, None)
    if hint and len(_added) < _MAX_ADDED:
        _added[about or hint] = hint


def guide(topic: str = "") -> None:
    """Show how to make a good "workbook", "document", "slides" or "pdf"."""
    from .. import guides

    add(guides.find(str(topic)) or f"The guides are {_format_names(guides.GUIDES)}.")


def for_cell(code: str, error: BaseException | None, variables: dict[str, Any]) -> str:
    """Return the hints about a cell that has ended, or "". It never raises an Exception."""
    if (
        isinstance(error, ModuleNotFoundError)
        or (isinstance(error, CalledProcessError) and _NEEDS_NETWORK.search(str(error.cmd)))
        or ("install" in code and not split_install(code) and _INSTALLS.search(_HOST_INSTALLS.sub("", code)))
    ):
        add(_no_network())
    found = [*_added.values(), _for_outcome(code, error, variables)]
    _added.clear()
    return " ".join(filter(None, found))


def _no_network() -> str:
    if packages.offer:
        return f"There is no network{packages.offer}."
    return "There is no network, so nothing can be installed or downloaded. Use the libraries that are here."


def _for_outcome(code: str, error: BaseException | None, variables: dict[str, Any]) -> str:
    try:
        if error is None:
            return _for_nan(code, variables) if "pandas" in sys.modules else ""
        return _for_error(code, error) if isinstance(error, Exception) else ""
    except Exception:
        return ""


def _for_nan(code: str, variables: dict[str, Any]) -> str:
    # SciPy and NumPy spread one nan over a whole result, and a count of such results is a plausible 0.
    if not (targets := " ".join(_TARGETS.findall(code))):
        return ""
    results = _named_in(targets, variables)
    for table in _dataframes(_named_in(code, variables)).values():
        results |= {column: table[column] for column in _columns_in(targets, table)}
    lost = [name for name, value in results.items() if name != "_" and _is_all_nan(value)]
    if not lost or not (found := _find_missing(code, variables, lost)):
        return ""
    name, missing = found
    cause = f"{_format_names(lost)} came out as nan, and values are missing in {_format_names(missing)}."
    if _PAIRED.search(code) or not isinstance(results[lost[0]], float):
        return f"{cause} {_dropna_advice(name, missing)}"
    # Dropping whole rows would change the figures of other columns.
    return f"{cause} Use {name}[{missing[0]!r}].dropna() in place of {name}[{missing[0]!r}]."


def _find_missing(
    code: str, variables: dict[str, Any], results: Sequence[str] = ()
) -> tuple[str, list[str]] | None:
    """Return the first table that lacks values in columns that the code names, and those columns."""
    for name, table in _dataframes(_named_in(code, variables)).items():
        if missing := [
            each for each in _columns_in(code, table) if each not in results and table[each].hasnans
        ]:
            return name, missing
    return None


def _dropna_advice(table: str, columns: list[str]) -> str:
    return f"To drop those rows, add this line after loading: {table} = {table}.dropna(subset={columns!r})"


def _named_in(code: str, variables: dict[str, Any]) -> dict[str, Any]:
    return {word: variables[word] for word in re.findall(r"\w+", code) if word in variables}


def _columns_in(code: str, table: Any) -> list[str]:
    return [name for name, _ in dict.fromkeys(_QUOTED.findall(code)) if name in table.columns]


def _is_all_nan(value: object) -> bool:
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    if not isinstance(value, float | numpy.ndarray | pandas.Series):
        return False
    if getattr(getattr(value, "dtype", None), "kind", "f") != "f":
        return False
    values = numpy.asarray(value)
    # The first value settles nearly every case, however long the array is.
    return bool(values.size and pandas.isna(values.flat[0]) and pandas.isna(values).all())


def _for_error(code: str, error: BaseException) -> str:
    message = str(error)[:2000]
    if advice := next((fix for words, fix in _KNOWN_FIXES.items() if re.search(words, message)), None):
        return advice
    if isinstance(error, SyntaxError) and (sign := re.search(r"(?:^\s*|\{)([@$])\w", error.text or "")):
        return f"The name of a variable cannot start with {sign[1]}. Leave that out."
    if f"{DATASETS}/" in message and (advice := _for_dataset(message)):
        return advice
    if isinstance(error, FileNotFoundError):
        return _for_file(str(error.filename or message))
    variables = _variables(error)
    tables = _tables_at_error(variables, error)
    if isinstance(error, NameError) and error.name:
        return _for_name(error.name, variables, tables)
    if _MISSING.search(message):
        if found := _find_missing(code, variables):
            return f"Values are missing in {_format_names(found[1])}. {_dropna_advice(*found)}"
        missing = [name for table in tables.values() for name in table.columns[table.isna().any()]]
        return f"Values are missing in {_format_names(missing)}. Drop or fill them first." if missing else ""
    if _TEXT.search(message):
        texts = [name for table in tables.values() for name in table.select_dtypes(exclude="number")]
        advice = f"These columns are not numbers: {_format_names(texts)}. Leave them out, or encode them."
        return advice if texts else ""
    if isinstance(error, AttributeError) and error.name and error.obj is not None:
        names = [*getattr(error.obj, "columns", ()), *dir(error.obj)]
        return _did_you_mean(error.name, names)
    if isinstance(error, KeyError) and re.fullmatch(r"-?\d+", message) and _is_from_series(error):
        return (
            f"A Series is indexed by label. For a position, write .iloc[{message}] in place of [{message}]."
        )
    if isinstance(error, KeyError) or re.search(r"not interpret|not the name of a column", message):
        return _for_column(message, tables)
    if isinstance(error, ImportError) and (name := re.match(r"cannot import name '(\w+)'", message)):
        return _import_of(name[1]) or _did_you_mean(name[1], dir(sys.modules.get(error.name or "")))
    return ""


def _for_dataset(message: str) -> str:
    if "Read-only file system" in message:
        return "Datasets are read-only. Write to the working folder, and open a database with read_only=True."
    if "Permission denied" in message:
        return (
            "The file rules withhold that file, or it was added or replaced after this sandbox started, and "
            "only a new sandbox can read it. Leave it out."
        )
    return ""


def _is_from_series(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_qualname == "Series.__getitem__" for frame, _ in frames)


def _variables(error: BaseException) -> dict[str, Any]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    cells = [frame for frame in frames if frame.f_code.co_filename.startswith(CELL_PREFIX)]
    return {**cells[-1].f_globals, **cells[-1].f_locals} if cells else {}


def _dataframes(variables: dict[str, Any]) -> dict[str, Any]:
    if not (pandas := sys.modules.get("pandas")):
        return {}
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, pandas.DataFrame) and not name.startswith("_")
    }


def _tables_at_error(variables: dict[str, Any], error: BaseException) -> dict[str, Any]:
    """Return the DataFrames that the failing lines name, or all of them if those name none."""
    tables, stack = _dataframes(variables), traceback.extract_tb(error.__traceback__)
    named = _named_in(" ".join(at.line or "" for at in stack if at.filename.startswith(CELL_PREFIX)), tables)
    return {name: table for name, table in tables.items() if name in named} or tables


def _for_column(message: str, tables: dict[str, Any]) -> str:
    columns = [column for table in tables.values() for column in table.columns[:_MAX_COMPARED]]
    named = [first or second for first, second in _QUOTED.findall(message.strip('"'))]
    for wanted in named[:5]:
        wanted = wanted.removeprefix("Column not found: ")
        if wanted not in columns and (nearest := _nearest(wanted, columns)):
            return f"There is no column {wanted!r}. Did you mean {nearest!r}?"
    if len(tables) == 1 and named:
        return f"The columns of {next(iter(tables))} are {_format_names(columns)}."
    return ""


def _for_name(name: str, variables: dict[str, Any], tables: dict[str, Any]) -> str:
    if line := _IMPORTS.get(name) or (name in sys.stdlib_module_names and f"import {name}"):
        return f"Add this line first: {line}"
    if any(name in table.columns for table in tables.values()):
        return f"{name!r} is a column, so write it in quotes."
    if name in ("df", "data") and not tables:
        return f"Load the data first, with {name} = load_table(...). {_for_file('')}"
    return _import_of(name) or _did_you_mean(name, variables)


def _import_of(name: str) -> str:
    for module in _MODULES:
        if name in getattr(sys.modules.get(module), "__all__", ()):
            return f"Add this line first: from {module} import {name}"
    return ""


def _for_file(wanted: str) -> str:
    paths = (
        os.path.relpath(os.path.join(folder, name)) for folder, _, names in os.walk(".") for name in names
    )
    files = sorted(islice(paths, _MAX_COMPARED))
    same = [path for path in files if os.path.basename(path) == os.path.basename(wanted)]
    if nearest := next(iter(same), None) or _nearest(os.path.basename(wanted), files):
        return f"Did you mean {nearest!r}?"
    return f"The files are {_format_names(files)}." if files else ""


def _did_you_mean(wanted: str, names: Iterable[object]) -> str:
    nearest = _nearest(wanted, (name for name in names if not str(name).startswith("_")))
    return f"Did you mean {nearest!r}?" if nearest and nearest != wanted else ""


def _nearest(wanted: str, names: Iterable[object]) -> object:
    def folded(name: object) -> str:
        return re.sub(r"[\W_]", "", str(name)[:100].casefold())

    by_spelling, wanted = {folded(name): name for name in islice(names, _MAX_COMPARED)}, folded(wanted)
    found = difflib.get_close_matches(wanted, by_spelling, n=1, cutoff=0.65)
    found = found or [each for each in by_spelling if len(wanted) > 1 and wanted in each]
    return by_spelling[found[0]] if found else None


def _format_names(names: Iterable[object]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - _MAX_LISTED:,} more" if len(unique) > _MAX_LISTED else ""
    return ", ".join(f"{name!r:.60}" for name in unique[:_MAX_LISTED]) + more
