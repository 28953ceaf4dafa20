"""`fumehood history`"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from fumehood_sandbox.errors import UsageError

from .. import options, status

if TYPE_CHECKING:
    from ..screen import Screen

SUMMARY = "list, show and delete stored conversations"

_LISTED = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action", metavar="ACTION", nargs="?", default="list", help="list (the default), show or delete"
    )
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], help="an id, its start, or `last`")
    parser.add_argument(
        "--all", action="store_true", help=f"list more than the latest {_LISTED}, or delete every one"
    )
    options.add_json(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    from fumehood.tools.result import to_json

    from ..environment import load_policy
    from ..screen import Screen

    actions = {"list": _list, "show": _show, "delete": _delete}
    if arguments.action not in actions:
        raise UsageError(
            f"The action is list, show or delete, as in: fumehood history show {arguments.action}"
        )
    load_policy(arguments)  # The env file may set FUMEHOOD_HOME.
    with Screen(json=arguments.json) as screen:
        report = actions[arguments.action](arguments, screen)
    if arguments.json:
        print(to_json(report))
    return status.USAGE if report.get("failed") else status.DONE


def _list(arguments: Namespace, screen: "Screen") -> dict[str, object]:
    from fumehood.store import ConversationStore

    from ..transcript import show_listing

    if arguments.ids:
        raise UsageError(f"list takes no id. Try: fumehood history show {arguments.ids[0]}")
    ids = (store := ConversationStore()).ids()
    summaries = list(map(store.summary, ids if arguments.all else ids[:_LISTED]))
    if not arguments.json:
        show_listing(screen, summaries, len(ids))
    return {"conversations": list(map(vars, summaries)), "total": len(ids)}


def _show(arguments: Namespace, screen: "Screen") -> dict[str, object]:
    from fumehood.store import ConversationStore

    from ..transcript import as_data, show_conversation

    if len(arguments.ids) > 1 or arguments.all:
        raise UsageError("show takes one conversation: fumehood history show ID")
    conversation = ConversationStore().load_named(*arguments.ids)
    if arguments.json:
        return as_data(conversation)
    show_conversation(screen, conversation)
    return {}


def _delete(arguments: Namespace, screen: "Screen") -> dict[str, object]:
    from fumehood.store import ConversationStore
    from fumehood.store.conversation import RecordError

    if bool(arguments.ids) == arguments.all:
        raise UsageError("Name the conversations to delete, or give --all alone.")
    store, deleted, failed = ConversationStore(), [], []
    # All are found first, so that a mistyped id deletes nothing.
    for id in store.ids() if arguments.all else dict.fromkeys(map(store.find, arguments.ids)):
        try:
            store.delete(id)
        except RecordError as error:
            failed.append(id)
            screen.error(str(error))
        else:
            deleted.append(id)
            screen.line(f"Deleted {id}", screen.results)
    return {"deleted": deleted, "failed": failed}
