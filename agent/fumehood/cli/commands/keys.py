"""`fumehood keys`"""

from argparse import ArgumentParser, Namespace

SUMMARY = "keys"


def configure(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace) -> int:
    raise NotImplementedError
