"""Which functions a statement may call: the known harmless ones, and those that the operator adds."""

from collections.abc import Sequence

from fumehood.policy.name_rules import first_match

from .errors import refused
from .lexer import Dialect, ascii_lower
from .vocabulary import HARMFUL, HARMLESS

_KEY = "the database's allow_functions"


def check_call(schema: str | None, name: str, dialect: Dialect, added: Sequence[str]) -> None:
    if dialect != "postgres":
        name = ascii_lower(name)
    built_in = schema is None or (dialect, schema) == ("postgres", "pg_catalog")
    if built_in and name in HARMLESS[dialect]:
        return
    written = name if built_in else f"{schema}.{name}"
    check_not_harmful(name, dialect, added)
    if not first_match(written, added):
        raise refused(
            f"{written}() is not among the {dialect} functions known to be harmless. Check its name, use a "
            f"built-in function, or compute it in Python. The operator can add it to {_KEY}.",
            f"it is not built in, and matches nothing in {_KEY}",
        )


def check_not_harmful(name: str, dialect: Dialect, added: Sequence[str], advice: str = "") -> None:
    """No wildcard lets one of these through: the operator has to spell it out."""
    if name in HARMLESS[dialect] or any(name.lower() == each.lower().rpartition(".")[2] for each in added):
        return
    for effect, patterns in HARMFUL[dialect].items():
        if first_match(name, patterns):
            raise refused(f"{name}() can {effect}. {advice or 'Leave it out.'}", f"no function may {effect}")
