"""Renders a `Report` in each format. `code` and `runtime` support the notebook and the script."""
