"""Telling the user how far a run has come."""

from kernelmatch.runs.records import Case


class Progress:
    """Says nothing. The command line has subclasses that do."""

    def begin(self, cases: int) -> None:
        """The number of cases is known."""

    def announce(self, phase: str) -> None:
        """A stretch of work that finishes no case is starting."""

    def start(self, label: str) -> None:
        """A case is starting."""

    def finish(self, case: Case) -> None:
        """A case is done."""
