"""Writes inputs to the volume that the sandbox's container has read-only.

Each file is a line of JSON and then its bytes. An empty line asks for a line that says what went wrong.
"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator

# Unwritten pages count as this container's memory, of which it has little.
_MAX_UNWRITTEN = 16 * 2**20


def _read_pieces(size: int) -> Iterator[bytes]:
    while size:
        piece = sys.stdin.buffer.read(min(size, 2**18)) or sys.exit()
        size -= len(piece)
        yield piece


def _store(name: str, modified: float, content: Iterator[bytes]) -> None:
    draft = f".{os.urandom(8).hex()}"
    try:
        with open(draft, "xb") as file:
            unwritten = 0
            for piece in content:
                unwritten += file.write(piece)
                if unwritten >= _MAX_UNWRITTEN:
                    os.fdatasync(file)
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    unwritten = 0
        os.chmod(draft, 0o444)
        os.utime(draft, (modified, modified))
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        os.replace(draft, name)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def main(folder: str) -> None:
    """Store the files that arrive on stdin in `folder`, until stdin closes."""
    os.chdir(folder)
    os.umask(0o022)
    problem = ""
    for line in sys.stdin.buffer:
        if not line.strip():
            print(problem, flush=True)
            problem = ""
            continue
        name, size, modified = json.loads(line)
        content = _read_pieces(size)
        try:
            _store(name, modified, content)
        except OSError as error:
            problem = problem or f"{name}: {error.strerror}"
        for _ in content:
            pass


if __name__ == "__main__":
    main(*sys.argv[1:])
