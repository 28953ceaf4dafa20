"""Prepares tables and documents for people to look at: in the page's grid and previews, or over HTTP.

`whole` packs a displayed table in the conversation's own sandbox. `rows` and `previews` run in a second
sandbox, in which no cell ever runs.
"""
