"""Declares every command, with its summary and its arguments.

The command `NAME` is carried out by `run(arguments)` in the module `NAME` of this package, which returns the
exit status. That module is imported only when its command runs, so it may import heavy packages. This one
must not, so that `--help` stays quick.
"""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..options import (
    add_db,
    add_files,
    add_json,
    add_model,
    add_out,
    add_policy,
    add_project,
    add_repeated,
    add_role,
)

HISTORY_LISTED = 20
POLICY_TEMPLATES = ("default", "developer", "strict", "team")
POLICY_KINDS = ("file", "tool", "command", "database", "dataset", "table", "import")
AUDIT_FILTERS = {
    "caller": "who acted",
    "role": "the caller's role",
    "kind": "cell, result, input, output, download, view, deletion, call, tool, approval, denial, key, "
    "start, close, snapshot, restore, sleep, wake, copy, dataset, task, branch, check, rename, report, "
    "project, file, note, analysis, run, schedule, share, program, exit, move, fetch, install, response, "
    "doctor or torn",
    "tool": "the calls, approvals and denials of a tool",
    "outcome": "such as ok, error, timeout or denied",
    "sandbox": "a sandbox's name in the log",
}
PROJECT_ACTIONS = {
    "new": ("NAME", "make a project"),
    "list": ("", "list the projects"),
    "show": ("NAME", "list its files, sources, notes, analyses and members"),
    "add": ("NAME FILE...", "add files or folders; a known name gets a new version"),
    "remove": ("NAME FILE...", "delete files, with all their versions"),
    "note": ("NAME TEXT", "save a note in Markdown; - reads standard input"),
    "forget": ("NAME TITLE", "delete a note, with its history"),
    "export": ("NAME DIR", "write each note to a file in a folder"),
    "import": ("NAME DIR", "add or change a note for each Markdown file in a folder"),
    "sources": ("NAME [SOURCE...]", "list the policy's datasets and databases, or choose some, or `none`"),
    "member": ("NAME PERSON LEVEL", "make someone a viewer, an editor or an owner; `none` removes them"),
    "rename": ("NAME NEW", "give it another name"),
    "delete": ("NAME", "delete it with its files, notes, analyses and runs"),
}
ANALYSIS_ACTIONS = {
    "save": ("ID", "draft one from a conversation, prove it, show it, and ask whether to save it"),
    "run": ("PROJECT/NAME", "run it with no model; exit with 1 if a check stops it"),
    "show": ("PROJECT/NAME", "show its script, schedules and latest runs"),
    "schedule": ("PROJECT/NAME", "have `fumehood serve` run it at set times, or on a file's new version"),
    "unschedule": ("PROJECT/NAME", "delete your schedules for it"),
    "repair": ("PROJECT/NAME", "take its last run, which stopped or failed, to a new conversation"),
    "delete": ("PROJECT/NAME", "delete it with its runs and schedules"),
}

_AddArguments = Callable[[ArgumentParser], None]


class Command(NamedTuple):
    """What the parser knows about a command."""

    summary: str
    arguments: Sequence[_AddArguments]
    extra: str | None = None
    """The optional part of the package that the command needs, as in `pip install fumehood[mcp]`."""

    def configure(self, parser: ArgumentParser) -> None:
        """Add the command's arguments to its parser."""
        for add in self.arguments:
            add(parser)


def _ask(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("question", metavar="QUESTION", help="the question, in quotes, in any language")
    add("files", metavar="FILE", nargs="*", default=[], help="files or folders to attach")
    add("--schema", metavar="FILE", help="a JSON Schema; the answer is printed as JSON that fits it")
    meaning = "compare with an independent attempt; exit with 4 if they disagree, and 5 if nothing compares"
    add("--check", action="store_true", help=meaning)


def _chat(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="*", default=[], help="files or folders to attach")
    add("--resume", metavar="ID", nargs="?", const="last", help="continue a conversation (default: the last)")


def _run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "script", metavar="SCRIPT", nargs="?", help="a file of code (default: standard input)"
    )
    parser.add_argument("-c", "--code", help="the code itself, in place of a script")
    parser.add_argument(
        "--language", help="python, bash, r or javascript (default: by the script's ending, or else python)"
    )
    parser.add_argument(
        "--env", metavar="NAME=VALUE", action="append", default=[], help="an environment variable; repeatable"
    )


def _profile(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="tables, documents, databases or archives, or folders of them",
    )


def _calc(parser: ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPR", nargs="+", help='in quotes, such as "sqrt(2) * 10"')
    parser.set_defaults(dashed_operand=r"-(?!h$|-[a-z])")  # -2**2 and -pi are expressions, not options.


def _history(parser: ArgumentParser) -> None:
    add = parser.add_argument
    actions = "list (the default), search WORDS, show ID, rename ID TITLE, or delete ID"
    add("action", metavar="ACTION", nargs="?", default="list", help=actions)
    meaning = "an id, its first characters, or `last`; or the words of a search or a title"
    add("ids", metavar="ID", nargs="*", default=[], help=meaning)
    add("--all", action="store_true", help=f"list more than the latest {HISTORY_LISTED}, or delete every one")


def _conversation(parser: ArgumentParser) -> None:
    meaning = "an id from `fumehood history`, or a conversation's folder (default: the last)"
    parser.add_argument("conversation", metavar="ID", nargs="?", default="last", help=meaning)


def _export(parser: ArgumentParser) -> None:
    add, formats = parser.add_argument, ("html", "pdf", "word", "markdown", "notebook", "script")
    add("--format", type=str.lower, choices=formats, help="default: by the extension of FILE, or else html")
    meaning = "write the report's document, not the whole transcript; PDF and Word always do"
    add("--document", action="store_true", help=meaning)
    add("-o", "--output", metavar="FILE", help="where to write; - is stdout (default: a new file here)")
    add("--force", action="store_true", help="replace FILE if it exists")


def _replay(parser: ArgumentParser) -> None:
    meaning = "use the file or folder NEW in place of the input OLD"
    add_repeated(parser, "-f", "--file", dest="swaps", metavar="OLD=NEW", default=[], help=meaning)
    parser.add_argument("--live", action="store_true", help="call the tools again, with their side effects")


def _add_actions(parser: ArgumentParser, actions: Mapping[str, tuple[str, str]]) -> None:
    parser.formatter_class = RawDescriptionHelpFormatter
    lines = (f"  {f'{name} {operands}':26}{meaning}" for name, (operands, meaning) in actions.items())
    parser.epilog = "\n".join(["actions:", *lines])
    parser.add_argument("action", metavar="ACTION", choices=list(actions), help="see the actions below")


def _project(parser: ArgumentParser) -> None:
    _add_actions(parser, PROJECT_ACTIONS)
    add, kinds = parser.add_argument, ("definition", "column", "trap", "example", "helper")
    add("operands", metavar="ARG", nargs="*", default=[], help="what the action takes")
    add("--title", help="note: its title; a note that has it already gets a new version")
    add("--kind", choices=kinds, help="note: what it is (default: a helper if it defines a function)")


def _analysis(parser: ArgumentParser) -> None:
    _add_actions(parser, ANALYSIS_ACTIONS)
    add = parser.add_argument
    add("target", metavar="WHAT", help="PROJECT/NAME, or for save a conversation's id or `last`")
    add("--project", metavar="NAME", help="save: the project to save it in")
    add("--name", help="save: its name; that of an existing analysis makes a new version")
    add("--instructions", metavar="TEXT", help="save: what the model should heed, such as the parameters")
    add("--draft", metavar="ID", help="save: take up an earlier draft, with no model")
    add_repeated(parser, "--set", metavar="NAME=VALUE", default=[], help="run, schedule: a parameter")
    meaning = "run: read the file NEW, from the disk or the project, in place of the input OLD"
    add_repeated(parser, "-f", "--file", metavar="OLD=NEW", default=[], help=meaning)
    add("--accept", action="store_true", help="run: go on although the data's meaning seems to have changed")
    add("--cron", metavar="TIMES", help='schedule: minute, hour, day, month and weekday, as in "0 7 1 * *"')
    add("--timezone", metavar="ZONE", help="schedule: such as Asia/Shanghai (default: UTC)")
    add("--on-change", action="store_true", help="schedule: run when an input gets a new version")


def _serve(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=8000, help="the port; 0 is any free one (default: 8000)")


def _keys(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["add", "list", "revoke"], help="default: list")
    parser.add_argument("name", metavar="NAME", nargs="?", help="the person or program that holds the key")
    parser.add_argument("--role", metavar="NAME", help="with add: its role (default: none, the base policy)")


def _tools(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["list", "call"], help="list the tools, or call one")
    add("name", metavar="NAME", nargs="?", help="call: the tool")
    add("given", metavar="JSON", nargs="?", help="call: its arguments as an object, or - for standard input")
    add("--all", action="store_true", help="list: also those that the policy denies")
    add("--format", choices=["chat", "responses"], help="list: print definitions for that OpenAI API")


def _chain(parser: ArgumentParser) -> None:
    parser.add_argument("chain", metavar="CHAIN", help="a TOML file of steps")
    meaning = "one of the chain's inputs"
    add_repeated(parser, "--input", dest="inputs", metavar="NAME=VALUE", default=[], help=meaning)


def _knowledge(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["load", "list", "reload", "delete", "search"], help="what to do")
    add("words", metavar="WHAT", nargs="*", help="files, folders or URLs; a query; for list, part of a name")
    add("--ext", metavar="LIST", action="append", help="load: the extensions to take from folders, as pdf,md")
    add("--no-recursive", action="store_true", default=None, help="load: leave subfolders out")
    add("--chunk-size", metavar="N", type=int, help="load: the most characters in a passage (default: 1000)")
    add("--overlap", metavar="N", type=int, help="load: characters that passages share (default: a fifth)")
    add("--encoding", metavar="NAME", help="load: the encoding of text that is not UTF-8, such as gbk")
    add("--all", action="store_true", default=None, help="delete: every document")
    add("--limit", metavar="N", type=int, help="search: how many passages to show (default: 5)")
    add("--threshold", metavar="SCORE", type=float, help="search: the lowest score to show, from 0 to 1")
    add("--keywords-only", action="store_true", default=None, help="search: do not use embeddings")


def _eval(parser: ArgumentParser) -> None:
    add, results = parser.add_argument, "fumehood-out/eval-SET-MODEL.jsonl"
    add("set", metavar="SET", help="a folder with questions.jsonl and tables/, or a file of questions")
    add("--compare", metavar="FILE", help="compare two files of results, SET and FILE, and ask nothing")
    add("--labels", metavar="FILE", help="the right answers (default: labels.jsonl beside the questions)")
    add("--tables", metavar="DIR", help="the tables (default: tables/ beside the questions)")
    add("--results", metavar="FILE", help=f"where results are kept, and resumed from (default: {results})")
    meaning = "how many questions to ask at once (default: 4; with the built-in model, always 1)"
    add("--jobs", metavar="N", type=_positive_int, default=4, help=meaning)
    add("--limit", metavar="N", type=_positive_int, help="ask only the first N questions")
    add("--project", metavar="NAME", help="ask each question in this project, with its notes")


def _positive_int(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)


def _setup(parser: ArgumentParser) -> None:
    add, apis = parser.add_argument, ["chat", "responses", "fenced"]
    providers = "openai, anthropic, gemini, deepseek, qwen, qwen-intl, openrouter, azure, ollama, vllm"
    add("--local", action="store_true", help="use the built-in model, which needs no key")
    add("--provider", metavar="NAME", help=f"{providers}, lmstudio, local or custom")
    add("--base-url", metavar="URL", help="the endpoint (default: the provider's)")
    add("--model", metavar="NAME", help="the model (default: the provider's usual one)")
    add("--api", choices=apis, help="how to talk to the endpoint (default: whichever works)")
    # There is no --api-key: other users can read a command line, and the shell's history keeps it.
    add("--key-stdin", action="store_true", help="read the API key from standard input")


def _policy(parser: ArgumentParser) -> None:
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = f"""actions:
  init [FILE]         write a commented policy (default: policy.toml); never overwrites
  check [FILE]        list every problem with its key, and warn of risks
  explain KIND NAME   say which rule allows or denies it; KIND is {", ".join(POLICY_KINDS)}
                      (a table is DATABASE.TABLE or DATABASE.SCHEMA.TABLE)
  schema              print a JSON Schema for editors"""
    add = parser.add_argument
    add("action", choices=["init", "check", "explain", "schema"], help="what to do")
    add("operands", metavar="ARG", nargs="*", default=[], help="see the actions below")
    add("--template", choices=POLICY_TEMPLATES, help="init: the policy to start from")
    add("--role", metavar="NAME", help="explain: answer for this role")
    add_repeated(parser, "--tool", metavar="NAME", help="a tool that your program passes to fumehood")


def _audit(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "verify"], help="default: list")
    parser.add_argument("--log", metavar="FILE", help="the log to read (default: the policy's)")
    add = parser.add_argument_group("list", "Filters combine. Repeat one to allow more values.").add_argument
    add("--since", metavar="TIME", help="from a date, a time, or an age such as 12h or 7d")
    add("--until", metavar="TIME", help="before a date, a time or an age")
    for name, meaning in AUDIT_FILTERS.items():
        add(f"--{name}", action="append", metavar="NAME", help=meaning)
    add("--last", type=int, metavar="N", help="only the last N records that match")
    add("--full", action="store_true", help="do not shorten code and arguments")
    add = parser.add_argument_group("verify").add_argument
    add("--head", metavar="HASH", help="a hash that verify printed earlier; the log must still hold it")


def _image(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["build"], help="build the image, or bubblewrap's libraries, and print the name")
    add("--rebuild", action="store_true", help="build even if nothing has changed")


_USUAL = (add_json, add_role, add_policy)

COMMANDS = {
    "ask": Command(
        "answer one question about your files or database",
        [_ask, add_project, add_db, add_model, add_out, *_USUAL],
    ),
    "chat": Command(
        "ask follow-up questions; variables last between them",
        [_chat, add_project, add_db, add_model, add_out, add_role, add_policy],
    ),
    "run": Command("run Python in the sandbox, with no model", [_run, add_files, add_db, add_out, *_USUAL]),
    "profile": Command("show what a model is told about some files", [_profile, *_USUAL]),
    "calc": Command("work out an expression, with no model and no container", [_calc, *_USUAL]),
    "history": Command(
        "list, search, show, rename and delete stored conversations", [_history, add_json, add_policy]
    ),
    "export": Command(
        "write a stored conversation as a report, a notebook or a script", [_conversation, _export]
    ),
    "replay": Command(
        "run a stored conversation's cells again with no model, on the same or new data",
        [_conversation, _replay, add_db, add_out, *_USUAL],
    ),
    "project": Command("keep files and notes for every conversation of a team", [_project, *_USUAL]),
    "analysis": Command(
        "save a conversation as a script, and run it again with no model",
        [_analysis, add_model, add_out, *_USUAL],
    ),
    "serve": Command(
        "serve the web page, the HTTP API and MCP", [_serve, add_model, add_db, add_policy], extra="server"
    ),
    "keys": Command("add, list and revoke the keys of `fumehood serve`", [_keys, add_json, add_policy]),
    "mcp": Command(
        "serve the sandbox and the tools to an MCP client, on stdio",
        [add_files, add_project, add_db, add_out, add_role, add_policy],
        extra="mcp",
    ),
    "tools": Command("list the tools, or call one", [_tools, add_db, *_USUAL]),
    "chain": Command("run a fixed pipeline of tools, with no model", [_chain, add_files, add_out, *_USUAL]),
    "knowledge": Command("load, list, reload, delete or search the shared documents", [_knowledge, *_USUAL]),
    "eval": Command("measure a model's accuracy on a set of questions", [_eval, add_model, *_USUAL]),
    "setup": Command("choose a model, test it, and save it for this user", [_setup, add_policy]),
    "policy": Command(
        "write a policy file, check one, or ask why it allows or denies something",
        [_policy, add_json, add_policy],
    ),
    "doctor": Command("test each protection of the policy in a real sandbox", _USUAL),
    "audit": Command("show who did what, or verify that the log is intact", [_audit, add_json, add_policy]),
    "image": Command("build the sandbox's image ahead of its first use", [_image, add_json, add_policy]),
}
