"""Runs a script as `python SCRIPT ARGS` would, and saves its profile when the process ends.

Its arguments are a folder for the profile, the memory limit in bytes, the script and its own.
"""

import atexit
import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from kernelmatch.profiling.in_script.profiler import ScriptProfiler


def main() -> None:
    _, folder, memory_limit, *sys.argv = sys.argv
    path = os.path.abspath(sys.argv[0])  # noqa: PTH100 (Python keeps the links in __file__)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))  # noqa: PTH120
    sys.orig_argv = [sys.executable, *sys.argv]
    module, loader = ModuleType("__main__"), SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"] = module
    profiler = ScriptProfiler(path, folder, int(memory_limit))
    try:
        code = loader.source_to_code(loader.get_data(path), path)
        atexit.register(profiler.save)  # The first to be registered runs last.
        profiler.start()
        exec(code, vars(module))
    except (Exception, KeyboardInterrupt) as error:
        profiler.note_error(error.__traceback__)
        _exit_as_python_does(error, path)


def _exit_as_python_does(error: BaseException, script: str) -> None:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename != script:
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


if __name__ == "__main__":
    main()
