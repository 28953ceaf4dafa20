"""Which names a restricted cell may use, and the words for one that it may not."""

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

GUARDS = ("_getattr_", "_write_", "_guards_")
"""The names by which compiled code calls its guards."""
FORMATTING = ("format", "format_map", "vformat", "get_field")
"""Methods that read the attributes which a template names."""
REFUSED_BUILTINS = ("eval", "exec", "compile", "breakpoint")
REPLACED_BUILTINS = ("getattr", "setattr", "delattr", "vars", "globals", "locals")

_LABELS = "name qualname module doc version"
_METHODS = """init post_init new repr str format hash bool len iter next contains getitem setitem delitem
    call enter exit eq ne lt le gt ge add sub mul truediv neg abs"""
_ATTRIBUTES = frozenset(f"__{word}__" for word in f"{_LABELS} {_METHODS} members dict cause context".split())
_VARIABLES = frozenset(f"__{word}__" for word in f"{_LABELS} file all slots hash author debug".split())


class Restricted(Exception):
    """The cell did something that `python.restricted` forbids."""

    __module__ = "__main__"  # Tracebacks then show the bare name.
    denied_by = "restricted"

    def __init__(self, what: str, instead: str = "") -> None:
        # With one argument it is being unpickled.
        super().__init__(
            f"The policy (python.restricted) does not allow {what}. {instead}" if instead else what
        )


class RestrictedImport(Restricted, ImportError):
    """So that code which treats a module as optional carries on without it."""

    __module__ = "__main__"


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and bool(name.strip("_"))


def check_attribute(name: str) -> None:
    if name in INSPECT_ATTRIBUTES or (is_special(name) and name not in _ATTRIBUTES):
        raise Restricted(
            f"the attribute {name}, which leads into the interpreter",
            "Ordinary attributes are allowed, as are type(x), __name__, __doc__, __version__ and __init__.",
        )


def check_variable(name: str) -> None:
    if name == "get_ipython":
        raise Restricted(
            "magics, !commands or get_ipython()", "Write plain Python; figures show by themselves."
        )
    if name in GUARDS or (is_special(name) and name not in _VARIABLES):
        raise Restricted(f"the name {name}", "Use an ordinary name, or an import statement for a module.")
