"""The `kernelmatch` program. It imports almost nothing until Ctrl-C can be handled quietly."""

import _thread
import signal
import sys
from contextlib import ExitStack
from typing import Any

from kernelmatch.core.errors import KernelmatchError

_INTERRUPTED = 130


class _Interruption:
    """Ctrl-C or SIGTERM."""

    def __init__(self) -> None:
        self.happened = False
        self._numbers = [signal.SIGTERM]
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As it is in a background job.
            self._numbers.append(signal.SIGINT)

    def watch(self) -> None:
        sys.unraisablehook = self._repeat_if_swallowed
        for number in self._numbers:
            signal.signal(number, self._raise)

    def stop_watching(self) -> None:
        """While Python shuts down, an exception could only print a traceback."""
        for number in self._numbers:
            signal.signal(number, signal.SIG_DFL)

    def _raise(self, number: int, frame: object) -> None:
        self.happened = True
        raise KeyboardInterrupt

    def _repeat_if_swallowed(self, event: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that lands in a finaliser, and importing runs many."""
        if event.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(_thread.interrupt_main, (signal.SIGTERM,))
        else:
            sys.__unraisablehook__(event)


def main() -> None:
    interruption = _Interruption()
    try:
        try:
            interruption.watch()
            _run()
        finally:
            interruption.stop_watching()
    except BaseException as error:
        # A compiled module that is interrupted as it loads raises ImportError instead.
        if interruption.happened or isinstance(error, KeyboardInterrupt):
            sys.exit(_INTERRUPTED)
        if not isinstance(error, KernelmatchError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _run() -> None:
    from kernelmatch.cli.streams import protect_streams, require_output_written

    protect_streams()
    try:
        with ExitStack() as stack:
            if sys.argv[1:2] == ["apply"]:
                from kernelmatch.cli.prestarted_worker import prestart_worker

                stack.enter_context(prestart_worker())
            from kernelmatch.cli.commands import app
            from kernelmatch.cli.options import OWN_PROCESS

            app(prog_name="kernelmatch", obj=OWN_PROCESS)
    except SystemExit as ending:
        if not ending.code:
            require_output_written()
        raise


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kernelmatch.cli.commands import app

    return app
