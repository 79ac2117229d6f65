"""Telling the user how far the work has come."""


class Progress:
    """Says nothing. The command line has subclasses that do."""

    def announce(self, phase: str) -> None:
        """A stretch of work is starting."""

    def count(self, done: int, total: int, what: str) -> None:
        """Of many small things, such as frames."""

    def finish(self, done: int, total: int, outcome: str) -> None:
        """A case is done."""

    def say(self, text: str) -> None:
        """A line of the command's own output."""
