"""Describes a sandbox and its inputs to a model."""

import re

from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest.layout import SCRATCH, WORK
from fumehood_sandbox.guest.restricted.imports import DEFAULT_IMPORTS
from fumehood_sandbox.result import File
from fumehood_sandbox.units import counted, format_size

from .command_rules import startable
from .runner import Runner

_NOTABLE = (
    *("pandas", "numpy", "scipy", "matplotlib", "seaborn", "scikit-learn", "statsmodels", "sympy", "pyarrow"),
    *("duckdb", "polars", "plotly", "openpyxl", "xlrd", "xlsxwriter", "odfpy", "python-calamine", "pillow"),
    *("pypdf", "pdfplumber", "python-docx", "python-pptx", "reportlab", "beautifulsoup4", "pyyaml"),
    *("networkx", "xgboost", "xgboost-cpu", "tqdm"),
)
_NAMED_INPUTS = 50
_NAMED_GROUPS, _BRIEF_GROUPS = 20, 5


def describe(runner: Runner, *, brief: bool = False) -> str:
    """Describe the libraries and the limits. `brief` leaves out what an error would tell in good time."""
    limits, installed = runner.policy.limits, runner.hello.libraries
    added = [re.split(r"[^\w.-]", each)[0] for each in runner.policy.sandbox.packages]
    notable = dict.fromkeys([*_NOTABLE, *(name.lower().replace("_", "-") for name in added)])
    libraries = [f"{name} {installed[name]}" for name in notable if name in installed]
    lines = [
        f"Code runs in Python {runner.hello.python}, as in a notebook: variables last from cell to cell, "
        "the last expression is shown, and figures are shown to the user.",
        f"The working folder is {WORK}. Inputs there are read-only; files written there go to the user.",
        f"There is no network{runner.packages.offer or ', and nothing can be installed'}.",
        f"Libraries: {', '.join(libraries) or 'the standard library'}.",
        f"Limits: {limits.cell_timeout:g} s per cell, {format_size(limits.memory)} of memory, "
        f"{format_size(limits.writable)} of disk, {limits.cpus:g} CPUs.",
    ]
    if limits.scratch:
        lines.append(
            f"DuckDB and Polars spill to {SCRATCH}, which has {format_size(limits.scratch)} of disk. "
            "Large temporary files can go there; the user does not get them, and they may not last."
        )
    if brief:
        names = ", ".join(each if each.startswith("pandas") else each.split()[0] for each in libraries)
        lines = [f"There is no network{runner.packages.offer}. Libraries: {names or 'the standard library'}."]
    elif runner.hello.commands is not None and not runner.policy.python.restricted:
        lines.append(f"Only these programs can be started: {startable(runner.hello.commands)}.")
    if (python := runner.policy.python).restricted:
        imports = DEFAULT_IMPORTS if python.imports is None else python.imports
        lines.append(
            "Python is restricted: no magics, shell commands, eval, exec or private attributes. "
            f"Only these modules can be imported: {', '.join(imports) or 'none'}."
        )
    if not (brief or runner.policy.sandbox.image):
        lines.append("Chinese, Japanese and Korean text works in charts and files without choosing a font.")
        lines.append('Read .ods files with pandas.read_excel(path, engine="calamine").')
    if "plotly" in installed and not brief:
        lines.append("Plotly's fig.show() gives the user an interactive chart. For a file, use matplotlib.")
    if not runner.policy.sandbox.image:
        lines.append(
            'Before you make an Excel, Word, PowerPoint or PDF file, run guide("workbook"), '
            'guide("document"), guide("slides") or guide("pdf").'
        )
    if runner.datasets:
        lines.append(
            "These datasets are read-only, and may be larger than memory. Query them with DuckDB, as in "
            """duckdb.sql("SELECT count(*) FROM 'PATH'").df(), and load only small results."""
        )
        lines += [
            _describe_dataset(each, _BRIEF_GROUPS if brief else _NAMED_GROUPS) for each in runner.datasets
        ]
    return "\n".join(lines)


def _describe_dataset(dataset: Dataset, limit: int) -> str:
    groups = dataset.groups()
    lines = [f"Dataset {dataset.folder}: {dataset.settings.description}".removesuffix(": ")]
    for glob, names in list(groups.items())[:limit]:
        size = format_size(sum(dataset.files[name] for name in names))
        lines.append(f"- {f'{dataset.folder}/{glob}'!r} ({counted(len(names), 'file')}, {size})")
    if more := sum(map(len, list(groups.values())[limit:])):
        lines.append(f"- and {counted(more, 'more file')}")
    return "\n".join(lines)


def describe_inputs(inputs: list[File]) -> str:
    """List the attached files with their sizes."""
    if not inputs:
        return "No file is attached."
    lines = [f"- {file.name!r} ({format_size(file.size)})" for file in inputs[:_NAMED_INPUTS]]
    if len(inputs) > _NAMED_INPUTS:
        lines.append(
            f'- and {len(inputs) - _NAMED_INPUTS:,} more; find_files("some words") searches them all'
        )
    return "\n".join(["Files:", *lines])
