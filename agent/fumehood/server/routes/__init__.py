"""The routes under /v1, other than those of conversations."""
