"""Telling the user how far the work has come."""


class Progress:
    """Says nothing. The command line has subclasses that do."""

    def start_phase(self, phase: str) -> None:
        """A stretch of work is starting."""

    def count_items(self, done: int, total: int, what: str) -> None:
        """Of many small things, such as frames."""

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        """A case is done."""

    def print_line(self, text: str) -> None:
        """A line of the command's own output."""
