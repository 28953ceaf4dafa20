"""Finishes a build, when run by the sandbox's own Python as `finish.py pinned|extras FOLDER`.

A sandbox's system is read-only, so whatever Python and matplotlib would cache is made here. FOLDER need not
be in its final place yet: all that is written names the paths inside the sandbox.
"""

import compileall
import dataclasses
import importlib
import os
import sys
from pathlib import Path
from py_compile import PycInvalidationMode

ROOT = Path("/opt/fumehood")
EXTRAS = ROOT / "extras"
FONT = "noto_cjk_sans_otc/NotoSansCJK-Regular.ttc"


def precompile(folder: Path, final: Path) -> None:
    """Compile every module in `folder` to bytecode that names its source as lying in `final`."""
    # Unchecked bytecode stays valid whatever a copy or an image layer does to timestamps. The result is
    # ignored, as pip does: wheels carry templates and samples that are not meant to compile.
    compileall.compile_dir(
        folder,
        quiet=2,
        force=True,
        workers=min(os.cpu_count() or 1, 8),
        invalidation_mode=PycInvalidationMode.UNCHECKED_HASH,
        stripdir=str(folder),
        prependdir=str(final),
    )


def cache_fonts(root: Path, libraries: Path) -> None:
    """Write matplotlib's font cache, with the font for Chinese, Japanese and Korean in it."""
    link = root / "fonts" / Path(FONT).name
    link.parent.mkdir()
    link.symlink_to(os.path.relpath(libraries / FONT, link.parent))

    os.environ["MPLCONFIGDIR"] = str(root / "matplotlib")
    font_manager = importlib.import_module("matplotlib.font_manager")
    manager = font_manager.fontManager
    if root != ROOT:
        # This is the host, whose own fonts the sandbox will not see.
        manager.ttflist = [font for font in manager.ttflist if Path(font.fname).is_relative_to(libraries)]
        manager.afmlist = [font for font in manager.afmlist if Path(font.fname).is_relative_to(libraries)]
    manager.addfont(link)
    final = str(ROOT / "fonts" / link.name)
    manager.ttflist = [
        dataclasses.replace(font, fname=final) if font.fname == str(link) else font
        for font in manager.ttflist
    ]
    [cache] = (root / "matplotlib").glob("fontlist-*.json")
    font_manager.json_dump(manager, cache)


def finish_pinned(root: Path) -> None:
    """Compile the libraries, make room for extra packages, and check that the main libraries import."""
    [libraries] = root.glob("venv/lib/python3*/site-packages")
    standard = Path(os.__file__).parent
    for folder in (standard, libraries):
        precompile(folder, ROOT / folder.relative_to(root) if folder.is_relative_to(root) else folder)

    (root / EXTRAS.name).mkdir()
    (libraries / "fumehood-extras.pth").write_text(f"import site; site.addsitedir({str(EXTRAS)!r})\n")

    sys.path.insert(0, str(libraries))
    # A system that lacks a shared library should fail the build, not somebody's first cell.
    for name in ("IPython", "pandas", "pyarrow", "duckdb", "sklearn"):
        importlib.import_module(name)
    cache_fonts(root, libraries)


if __name__ == "__main__":
    os.umask(0o022)
    kind, place = sys.argv[1], Path(sys.argv[2])
    if kind == "pinned":
        finish_pinned(place)
    else:
        precompile(place, EXTRAS)
