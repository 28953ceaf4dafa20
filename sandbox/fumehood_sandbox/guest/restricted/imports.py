"""Decides which modules a restricted cell may import. The host uses it too, so it needs no library."""

from collections.abc import Iterable

DEFAULT_IMPORTS = (
    *("numpy", "pandas", "pyarrow", "duckdb", "scipy", "sklearn", "statsmodels", "patsy", "sympy", "mpmath"),
    *("matplotlib", "mpl_toolkits", "seaborn", "PIL", "IPython.display", "tabulate", "dateutil", "pytz"),
    *("openpyxl", "xlsxwriter", "xlrd", "python_calamine", "pypdf", "docx", "pptx", "reportlab"),
    *("plotly", "networkx", "xgboost", "bs4", "tqdm"),
    *("abc", "array", "base64", "bisect", "calendar", "cmath", "collections", "colorsys", "contextlib"),
    *("copy", "csv", "dataclasses", "datetime", "decimal", "difflib", "enum", "fnmatch", "fractions"),
    *("functools", "glob", "gzip", "hashlib", "heapq", "html", "io", "itertools", "json", "math", "numbers"),
    *("operator", "os.path", "pathlib", "pprint", "random", "re", "sqlite3", "statistics", "string"),
    *("struct", "textwrap", "time", "typing", "unicodedata", "urllib.parse", "uuid", "warnings"),
    *("xml.etree", "zipfile", "zoneinfo"),
)


def is_allowed(module: str, imports: Iterable[str] | None) -> bool:
    """Return whether `imports` (`python.imports`, or None for the default list) covers a module.

    An entry covers its submodules, except private ones such as `numpy._core`.
    """
    return module == "__future__" or any(
        module == entry or (module.startswith(f"{entry}.") and "._" not in module[len(entry) :])
        for entry in (DEFAULT_IMPORTS if imports is None else imports)
    )
