"""This is the entry point of the `kernelmatch` program.

It imports almost nothing until it can handle Ctrl-C without printing a traceback.
"""

import _thread
import signal
import sys
from contextlib import ExitStack

from kernelmatch.core.errors import KernelmatchError

_INTERRUPTED_STATUS = 130


class _InterruptHandler:
    """This turns Ctrl-C and SIGTERM into KeyboardInterrupt, and remembers that one arrived."""

    def __init__(self) -> None:
        self.was_interrupted = False
        self._signals = [signal.SIGTERM]
        # A background job is started with SIGINT ignored, and must go on ignoring it.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            self._signals.append(signal.SIGINT)

    def watch(self) -> None:
        sys.unraisablehook = self._repeat_if_swallowed
        for number in self._signals:
            signal.signal(number, self._raise)

    def stop_watching(self) -> None:
        """Let a signal simply kill us, since an exception during shutdown prints a traceback."""
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)

    def _raise(self, number: int, frame: object) -> None:
        self.was_interrupted = True
        raise KeyboardInterrupt

    def _repeat_if_swallowed(self, event: "sys.UnraisableHookArgs") -> None:
        """Interrupt again if the exception landed in a finaliser, where Python drops it.

        Importing a library runs many finalisers.
        """
        if event.exc_type is KeyboardInterrupt:
            _thread.start_new_thread(_thread.interrupt_main, (signal.SIGTERM,))
        else:
            sys.__unraisablehook__(event)


def main() -> None:
    interrupts = _InterruptHandler()
    try:
        try:
            interrupts.watch()
            _run_command()
        finally:
            interrupts.stop_watching()
    except BaseException as error:
        # A compiled module that is interrupted as it loads raises ImportError instead.
        if interrupts.was_interrupted or isinstance(error, KeyboardInterrupt):
            sys.exit(_INTERRUPTED_STATUS)
        if not isinstance(error, KernelmatchError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _run_command() -> None:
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
    except SystemExit as system_exit:
        if not system_exit.code:
            require_output_written()
        raise
