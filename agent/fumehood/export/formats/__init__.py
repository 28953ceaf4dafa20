"""Renders a `AnalysisReport` in each format. `code` and `runtime` support the notebook and the script."""
