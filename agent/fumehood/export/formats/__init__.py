"""Renders an `AnalysisReport` in each format. `runtime` is packed into notebooks and scripts."""
