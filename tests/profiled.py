"""Helpers for the tests of profiles."""

import ast
import re

from fumehood.agent.profiles import TableProfiles
from fumehood.models.context import END_OF_PROFILE
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import ok


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def profile(box, files, question="", window=128_000):
    """Attach files, given by name and content, and return their profile."""
    for name, content in files.items():
        box.upload(content if isinstance(content, bytes) else content.encode(), name=name)
    return TableProfiles(box._session).describe(list(files), question, window, CancellationToken())


def sent_profile(server):
    """The profile in the latest question that a scripted model got, or an empty text."""
    text = server.requests[-1]["messages"][-1]["content"]
    return text[text.find("[Profile") :].rpartition(END_OF_PROFILE)[0]


def calls(text):
    """Every call that a profile suggests for a file, apart from those that it says will fail."""
    found = []
    for line in text.split("\n"):
        if start := re.search(r"(^|(?<=\. ))(load_table\(|read_document\(|import \w+.*?; )", line):
            rest = line[start.start() :]
            code = next(
                rest[: end.end()] for end in re.finditer(r"\)(?!;)", rest) if _parses(rest[: end.end()])
            )
            found += [] if rest.startswith(f"{code} fails") else [code]
    return found


def value_of(box, call, expression):
    """Run a call, and return an expression of its result, which is `it`."""
    imports, _, call = call.rpartition("; ") if call.startswith("import ") else ("", "", call)
    return ast.literal_eval(
        ok(box, f"{imports}\nit = {call}\nprint(repr({expression}))").stdout.splitlines()[-1]
    )


def _parses(code):
    try:
        return bool(ast.parse(code))
    except SyntaxError:
        return False
