"""The error that tests and benchmarks report without a traceback."""


class Failure(Exception):
    """A process did not do what it should. The message says all that is known."""
