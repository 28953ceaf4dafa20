"""Builds what a sandbox runs: the Docker image, or the libraries for bubblewrap."""
