"""Defines the larger sections of the policy file, one in each module."""
