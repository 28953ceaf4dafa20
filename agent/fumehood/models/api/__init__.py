"""The HTTP side of the model client: the two APIs' formats, request options, errors and the transport."""
