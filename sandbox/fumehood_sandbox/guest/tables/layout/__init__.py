"""Finds the table in a grid: its header, its data, and the titles, totals and footnotes around them."""
