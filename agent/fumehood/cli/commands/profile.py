"""`fumehood profile` shows what a model is told about some files."""

import json
from argparse import Namespace

from fumehood.agent.profiles import TableProfiler
from fumehood.session.session import Session
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.catalog.names import kind_of

from .. import status
from ..environment import load_policy
from ..terminal.text import printable


def run(arguments: Namespace) -> int:
    """Profile the files in a sandbox, and print the result."""
    with Session(load_policy(arguments), files=arguments.files, role=arguments.role) as session:
        names = [file.name for file in session.runner.inputs]
        # A file that is named is tried whatever its extension.
        tried = [name for name in names if "/" not in name and kind_of(name) == "other"]
        survey = TableProfiler(session, names, tried=tried)
    if not survey.text:
        raise FileError("No table, document, database or archive was found. To try another file, name it.")
    if arguments.json:
        files = [entry.model_dump(exclude={"tables"}) for entry in survey.entries]
        print(json.dumps({"text": survey.text, "tables": survey.tables, "files": files}))
    else:
        print(printable(survey.text))
    return status.FAILED if any(table["error"] for table in survey.tables) else status.DONE
