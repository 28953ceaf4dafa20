"""Defines the hash chain: each line of the log ends with a seal, made of the previous hash and its own."""

import hashlib
import re
from typing import NamedTuple

VERSION = 1
NO_HASH = "0" * 64
"""The previous hash of a file's first record."""
MAX_LINE = 2**20

_START = b'{"v":'
_SEAL = re.compile(rb',"prev":"([0-9a-f]{64})","hash":"([0-9a-f]{64})"\}')
_SEAL_BYTES = len(',"prev":"","hash":""}') + 128
_HASH_BYTES = len(',"hash":""}') + 64


class Seal(NamedTuple):
    """The two hashes at the end of a line."""

    prev: str
    hash: str


def seal_record(time: str, members: bytes, prev: str) -> tuple[bytes, str]:
    """Return a record's line and its hash. `members` is a JSON object without its braces."""
    covered = b'%b%d,"time":"%b",%b,"prev":"%b"' % (_START, VERSION, time.encode(), members, prev.encode())
    digest = hashlib.sha256(covered).hexdigest()
    return b'%b,"hash":"%b"}\n' % (covered, digest.encode()), digest


def seal_of(line: bytes) -> Seal | None:
    """Return the seal of a line that is given without its ending, or None if the line is incomplete."""
    found = _SEAL.fullmatch(line[-_SEAL_BYTES:])
    return found and Seal(found[1].decode(), found[2].decode())


def hash_of(line: bytes) -> str:
    """Compute the hash that a line's seal should hold."""
    return hashlib.sha256(line[:-_HASH_BYTES]).hexdigest()


def could_be_torn(line: bytes) -> bool:
    """Return whether an unsealed line could be an interrupted write. A power cut can leave zeros in one."""
    return bool(line) and _START.startswith(line.partition(b"\0")[0][: len(_START)])
