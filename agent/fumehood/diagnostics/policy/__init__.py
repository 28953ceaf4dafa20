"""Checks a policy, explains its decisions and writes its JSON Schema, for `fumehood policy`."""
