"""Describes the input files, for the model's profile and for code that searches them.

`entries` describes a file, with `profiling` for its tables and `reading` for its text, and `isolation` keeps
a hostile file from harming the rest. The host shares `names` and `relevance`. The worker imports this module
when it starts, so the others are imported only at the first call.
"""

import os


def find_files(words: str = "", *, like: str | None = None, limit: int | None = None) -> list[str]:
    """Search the attached files, and return their paths, the best match first.

    `words`, in any language, are sought in the names of folders, files, sheets and columns, and in the first
    part of each file's content. Printing the result also shows each file's columns, or its matching text.

        find_files("refund policy")
        load_table(find_files(like="sales/2024-01.csv"))

    like: only the files that have the same columns as this one.
    limit: the most paths to return. By default 20 for a search by words, and otherwise all.
    """
    from .search import find

    return find(words, like, limit)


def read_document(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """Return the text of a PDF, a Word document, a web page, or a Markdown or text file.

    The encoding of a text file is detected, unless it is given.
    """
    from .reading import read

    return read(os.fspath(path), encoding=encoding).text


PREDEFINED: dict[str, object] = {"find_files": find_files, "read_document": read_document}
"""The functions that every cell has without an import."""
