"""`fumehood profile`"""

from argparse import ArgumentParser, Namespace

from .. import options, status

SUMMARY = "show what a model is told about a table"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="tables, or folders of them")
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    import json

    from fumehood.agent.profiles import Survey, is_table
    from fumehood.session.session import Session
    from fumehood_sandbox.errors import FileError

    from ..environment import load_policy
    from ..text import printable

    with Session(load_policy(arguments), files=arguments.files, role=arguments.role) as session:
        # A file that is named is tried whatever its extension.
        names = [file.name for file in session.runner.inputs if is_table(file.name) or "/" not in file.name]
        if not names:
            raise FileError("No table was found. It reads CSV, TSV, xlsx, xls, ods, Parquet and JSON files.")
        survey = Survey(session, names)
    if arguments.json:
        print(json.dumps({"text": survey.text, "tables": [each.model_dump() for each in survey.shared]}))
    else:
        print(printable(survey.text))
    return status.FAILED if any(each.error for each in survey.profiles) else status.DONE
