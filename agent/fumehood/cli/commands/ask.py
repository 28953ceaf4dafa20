"""`fumehood ask`"""

import json
import os
from argparse import ArgumentParser, Namespace
from typing import Any

from fumehood_sandbox.errors import UsageError

from .. import options, status

SUMMARY = "answer one question about your files or database"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("question", metavar="QUESTION", help="in quotes, in any language")
    parser.add_argument("files", metavar="FILE", nargs="*", default=[], help="files or folders to attach")
    parser.add_argument(
        "--schema", metavar="FILE", help="a JSON Schema; the answer is printed as JSON that fits it"
    )
    options.add_db(parser)
    options.add_model(parser)
    options.add_out(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    stray_words = [word for word in arguments.files if word.isalpha() and not os.path.lexists(word)]
    unquoted = arguments.question.isalpha() and len(stray_words) > 1
    if unquoted or not arguments.question.strip() or os.path.isfile(arguments.question):
        raise UsageError('The question comes first, in quotes: fumehood ask "What stands out?" sales.csv')

    from fumehood.tools.result import to_json

    from ..output_folder import OutputFolder
    from ..question import put_question, show_id, start_agent, stored_id
    from ..saving import Saver
    from ..screen import Screen

    folder = OutputFolder(arguments.out)
    schema = None if arguments.schema is None else _read_schema(arguments.schema)
    with Screen(json=arguments.json or schema is not None) as screen, start_agent(arguments, screen) as agent:
        saver = Saver(screen, folder)
        answer = put_question(agent, arguments.question, screen, saver, schema)
        show_id(screen, agent)
        if arguments.json:
            print(to_json(answer.to_dict() | {"saved": saver.paths, "conversation_id": stored_id(agent)}))
        elif schema is not None and (answer.value is not None or not answer.limit):
            print(to_json(answer.value))
        saver.report()
    return status.of_work(answer.limit)


def _read_schema(path: str) -> dict[str, Any]:
    """Read and check it before a sandbox or a model is started."""
    from fumehood.agent.output_type import MAX_CHARS, OutputType

    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(50 * MAX_CHARS)
            if file.read(1):
                raise UsageError(f"{path} is too long. A schema can have {MAX_CHARS:,} characters.")
        schema = json.loads(content)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Give --schema a JSON Schema's file."
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}). Give --schema a JSON Schema's file.") from None
    if not isinstance(schema, dict):
        raise UsageError(f'{path} must hold a JSON Schema, such as {{"type": "number"}}.')
    return OutputType(schema).schema
