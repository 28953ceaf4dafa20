"""`fumehood profile` shows what a model is told about some tables."""

import json
from argparse import Namespace

from fumehood.agent.profiles import TableProfiler, is_table
from fumehood.session.session import Session
from fumehood_sandbox.errors import FileError

from .. import status
from ..environment import load_policy
from ..terminal.text import printable


def run(arguments: Namespace) -> int:
    """Profile the tables in a sandbox, and print the result."""
    with Session(load_policy(arguments), files=arguments.files, role=arguments.role) as session:
        # A file that is named is tried whatever its extension.
        names = [file.name for file in session.runner.inputs if is_table(file.name) or "/" not in file.name]
        if not names:
            raise FileError("No table was found. Give CSV, TSV, xlsx, xls, ods, Parquet or JSON files.")
        survey = TableProfiler(session, names)
    if arguments.json:
        print(json.dumps({"text": survey.text, "tables": [each.model_dump() for each in survey.shared]}))
    else:
        print(printable(survey.text))
    return status.FAILED if any(each.error for each in survey.profiles) else status.DONE
