"""A module per command, each with `SUMMARY`, `configure(parser)` and `run(arguments)`.

`--help` imports them all, so they import what is heavy inside `run`.
"""

from . import (
    ask,
    audit,
    calc,
    chain,
    chat,
    doctor,
    eval,
    export,
    history,
    image,
    keys,
    knowledge,
    mcp,
    policy,
    profile,
    replay,
    run,
    serve,
    setup,
    tools,
)

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        *(ask, chat, run, profile, calc, history, export, replay),
        *(serve, keys, mcp),
        *(tools, chain, knowledge, eval, setup, policy, doctor, audit, image),
    )
}
