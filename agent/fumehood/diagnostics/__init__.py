"""Checks a deployment, for `fumehood doctor` and `fumehood policy`."""
