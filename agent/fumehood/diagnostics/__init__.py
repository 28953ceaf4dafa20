"""Checks a deployment: `fumehood doctor` and `fumehood policy`."""
