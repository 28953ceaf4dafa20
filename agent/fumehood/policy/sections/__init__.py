"""The sections of the policy file, one module for each."""
