"""`fumehood image` builds the sandbox's image ahead of its first use."""

from argparse import Namespace

from fumehood_sandbox.backends import prepare

from .. import status
from ..environment import load_policy
from ..terminal.screen import Screen


def run(arguments: Namespace) -> int:
    """Build the image or bubblewrap's libraries, and print the name."""
    with Screen(json=arguments.json) as screen:
        name = prepare(load_policy(arguments), rebuild=arguments.rebuild)
        screen.report({"image": name}, name)
    return status.DONE
