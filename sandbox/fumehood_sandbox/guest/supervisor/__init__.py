"""The first process of the sandbox, which talks to the host and watches the worker."""
