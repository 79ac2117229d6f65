"""The interface through which long work reports its progress."""


class Progress:
    """Receives progress and shows nothing. The command line and notebooks have subclasses."""

    def start_phase(self, phase: str) -> None:
        """Report that a phase of the work, such as compiling, is starting."""

    def count_items(self, done: int, total: int, what: str) -> None:
        """Report progress through many small items, such as frames."""

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        """Report that a case is done."""

    def show_result(self, done: int, total: int, result: str) -> None:
        """Report that a case is done, with a result that should stay in sight."""
        self.finish_case(done, total, result)

    def print_line(self, text: str) -> None:
        """Print a line of the command's own output without spoiling the progress display."""
