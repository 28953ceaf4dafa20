"""`fumehood image`"""

from argparse import ArgumentParser, Namespace

from .. import options, status

SUMMARY = "`image build` prepares the sandbox ahead of its first use"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=["build"], help="build the image, or bubblewrap's libraries, and print the name"
    )
    parser.add_argument("--rebuild", action="store_true", help="build even if nothing has changed")
    options.add_json(parser)
    options.add_policy(parser)


def run(arguments: Namespace) -> int:
    from fumehood.tools.result import to_json
    from fumehood_sandbox.backends import prepare

    from ..environment import load_policy
    from ..screen import Screen

    with Screen(json=arguments.json) as screen:
        name = prepare(load_policy(arguments), rebuild=arguments.rebuild)
        if arguments.json:
            print(to_json({"image": name}))
        else:
            screen.line(name, screen.results)
    return status.DONE
