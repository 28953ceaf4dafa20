"""`fumehood replay`"""

from argparse import ArgumentParser, Namespace

from .. import options, status

SUMMARY = "run a stored conversation's cells again with no model, on the same data or on new"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "conversation", metavar="ID", nargs="?", default="last", help="an id or a path (default: the last)"
    )
    parser.add_argument(
        "-f",
        "--file",
        dest="swaps",
        metavar="OLD=NEW",
        action="append",
        default=[],
        help="read the file or folder NEW under the name of the input OLD; repeat for more",
    )
    parser.add_argument(
        "--live", action="store_true", help="make the tool calls again, with their side effects"
    )
    options.add_db(parser)
    options.add_out(parser)
    options.add_json(parser)
    options.add_role(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    from contextlib import closing

    from fumehood.agent.replay.replay import Replay, read_swaps
    from fumehood.store import ConversationStore
    from fumehood.tools.result import to_json

    from ..approval import terminal_approver
    from ..environment import load_policy
    from ..output_folder import OutputFolder
    from ..rerun import show_replay, show_verdict
    from ..saving import Saver
    from ..screen import Screen

    policy, folder = load_policy(arguments).for_role(arguments.role), OutputFolder(arguments.out)
    conversation = ConversationStore().load_named(arguments.conversation)
    swaps = read_swaps(conversation, arguments.swaps)
    with Screen(json=arguments.json) as screen:
        approve = terminal_approver(screen)
        with closing(
            Replay(conversation, policy, swaps=swaps, live=arguments.live, approve=approve)
        ) as replay:
            saver = Saver(screen, folder)
            show_replay(screen, replay, saver)
            show_verdict(screen, replay)
            if arguments.json:
                print(to_json(replay.to_dict() | {"saved": saver.paths}))
            saver.report()
    return status.DONE if replay.ok else status.FAILED
