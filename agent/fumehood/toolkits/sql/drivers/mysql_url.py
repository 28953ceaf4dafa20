"""Turns the address of a MySQL database into PyMySQL's arguments."""

import inspect
import ssl
from typing import Any

import pymysql
import sqlalchemy
from pymysql.constants import CLIENT

from fumehood.policy.database_url import DatabaseAddress

from . import CONNECT_SECONDS

_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_POSTGRES_MODES = dict(zip(("disable", "prefer", "require", "verify_ca", "verify_full"), _MODES, strict=True))
_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key")
_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
# Other ways to choose a mode, and what each means if true and if false. The first that applies decides.
_SWITCHES = {
    "ssl_disabled": ("disabled", None),
    "ssl_verify_identity": ("verify_identity", None),
    "ssl_verify_cert": ("verify_ca", None),
    "ssl": ("required", "disabled"),
    "usessl": ("required", "disabled"),
}


def connect_arguments(address: DatabaseAddress) -> dict[str, Any]:
    """Return PyMySQL's arguments. Options for TLS are those of MySQL's clients, and others are SQLAlchemy's.

    No error quotes an option, since it may be part of a password.
    """
    options = {key.lower().replace("-", "_"): value for key, value in address.options}
    encryption = _take_encryption(options)
    url = sqlalchemy.URL.create(
        "mysql+pymysql", address.user, None, address.host, address.port, address.name, options
    )
    given = dict(url.get_dialect()().create_connect_args(url)[1])
    given.pop("read_timeout", None)
    if given.keys() - inspect.signature(pymysql.Connection).parameters.keys():
        raise pymysql.InterfaceError(
            "its URL has an unknown option. Keep only ssl-mode, ssl-ca, ssl-cert, ssl-key and PyMySQL's "
            "arguments, such as connect_timeout"
        )
    return {
        "connect_timeout": CONNECT_SECONDS,
        **given,
        **encryption,
        "password": (address.password or "").encode(),  # The driver would take Latin-1.
        "charset": "utf8mb4",
        "autocommit": True,
        "local_infile": False,
        "client_flag": CLIENT.FOUND_ROWS,  # And not MULTI_STATEMENTS.
    }


def _take_encryption(options: dict[str, str]) -> dict[str, Any]:
    """Remove the options for TLS, and return the arguments that they stand for."""
    mode = _take_mode(options)
    authority, folder, certificate, key = (options.pop(name, None) for name in _FILES)
    password, ciphers = options.pop("ssl_key_password", None), options.pop("ssl_cipher", None)
    checks_name = options.pop("ssl_check_hostname", "true").lower() not in _FALSE
    if mode == "disabled":
        return {"ssl_disabled": True}
    if mode in (None, "preferred") and not (authority or folder or certificate or ciphers):
        return {}
    try:
        context = ssl.create_default_context(cafile=authority, capath=folder)
        if certificate:
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        reason = f"a file that ssl-ca, ssl-cert or ssl-key names cannot be used ({error.strerror})"
        raise pymysql.InterfaceError(reason) from None
    if ciphers:
        context.set_ciphers(ciphers)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # MySQL's own certificates do not meet it.
    # With a certificate authority and no mode, the host's name is checked too.
    has_authority = bool(authority or folder)
    context.check_hostname = mode == "verify_identity" or (mode is None and has_authority and checks_name)
    if not (has_authority or mode in ("verify_ca", "verify_identity")):
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}


def _take_mode(options: dict[str, str]) -> str | None:
    modes: list[str | None] = []
    for name in ("ssl_mode", "sslmode"):
        if name in options:
            mode = options.pop(name).lower().replace("-", "_")
            modes.append(_POSTGRES_MODES.get(mode, mode))
    for name, (if_true, if_false) in _SWITCHES.items():
        if name in options:
            value = options.pop(name).lower()
            modes.append(if_true if value in _TRUE else if_false if value in _FALSE else "unknown")
    if set(modes) - {None, *_MODES}:
        raise pymysql.InterfaceError(f"set its ssl-mode to one of {', '.join(_MODES).upper()}")
    return next(filter(None, modes), None)
