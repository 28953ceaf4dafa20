"""`fumehood mcp`"""

from argparse import ArgumentParser, Namespace

SUMMARY = "mcp"


def configure(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace) -> int:
    raise NotImplementedError
