"""Defines, finds and calls tools, which are functions that run on the host for a model or a person."""
