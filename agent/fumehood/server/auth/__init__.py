"""Decides who is calling, and whether to let the request in.

`fumehood keys` works without the extra `server`, so this module and `keys` import no web library.
"""
