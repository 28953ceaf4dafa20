from recorded import command, held, original, policy_with, resume  # noqa: F401
