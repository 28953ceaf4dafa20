"""Gives each column a type. `conversion` is the entry point, and `options` lists the overrides."""
