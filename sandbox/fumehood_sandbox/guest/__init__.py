"""The code that runs inside the sandbox.

The host sends this package as source text at start, and it is imported as `_fumehood`. So it uses relative
imports only, and nothing else of fumehood's.
"""
