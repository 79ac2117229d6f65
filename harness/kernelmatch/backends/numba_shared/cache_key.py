"""The key under which a jitted function's machine code is kept on disk.

Numba's own key will not do. It leaves out globals and helpers, so it goes stale. It also knows a
closure's helpers by a number that is new in each process, so it misses.
"""

import ast
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core import __version__
from kernelmatch.core.fingerprint import is_installed

_EXTENSION_PREFIXES = ("overload", "lower_builtin", "lower_cast", "lower_getattr", "type_callable")


class NotCacheableError(Exception):
    """A function's machine code may depend on something that the key would not show."""


def cache_key(dispatcher: Any, *context: object) -> str:
    """Hash a jitted function, everything that it reads, Numba's settings and the `context`.

    Raise NotCacheableError or FingerprintError if there is no sound key.
    """
    if module := _module_that_extends_numba():
        raise NotCacheableError(f"{module} extends Numba, which may change any function")
    fingerprint = NumbaFingerprint(dispatcher.py_func)
    versions = [sys.modules[name].__version__ for name in ("numba", "llvmlite", "numpy")]
    key = fingerprint.digest(
        dispatcher, dispatcher.py_func.__code__, context, __version__, versions, _numba_settings()
    )
    for function in fingerprint.dispatchers:
        if function.overloads:  # Numba would link that code, with the globals that it froze then.
            raise NotCacheableError(f"{function.__name__} may have been compiled with other values")
    if "objmode" in fingerprint.names or dispatcher.targetoptions.get("forceobj"):
        raise NotCacheableError("it calls back into Python")
    return key


def _numba_settings() -> str:
    """Return the settings that change compiled code, such as bounds checks and optimisation."""
    import numba

    settings = {
        name: value
        for name, value in vars(numba.config).items()
        if name.isupper() and isinstance(value, int | str | None) and not name.startswith("CUDA_")
    }
    # numba.cuda adds its settings only as its parts load, so they are read from the environment.
    settings |= {name: value for name, value in os.environ.items() if name.startswith("NUMBA_CUDA")}
    return repr(sorted(settings.items()))


def _module_that_extends_numba() -> str | None:
    """Find a loaded module of the user's that uses `@overload` or the like.

    Such code goes into Numba's registries, where no fingerprint of a function reaches it.
    """
    modules = dict(sys.modules)
    packages = {name.partition(".")[0] for name in modules}
    users_packages = {package for package in packages if not is_installed(package)}
    for name, module in modules.items():
        if name.partition(".")[0] in users_packages:
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.endswith(".py") and _extends_numba(file):
                return name
    return None


@cache
def _extends_numba(file: str) -> bool:
    try:
        source = Path(file).read_text("utf-8", errors="replace")
    except OSError:  # The module was made in memory, or its file has gone.
        return False
    if "numba" not in source or not any(prefix in source for prefix in _EXTENSION_PREFIXES):
        return False
    callees = (node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    names = (ast.unparse(callee).rpartition(".")[2] for callee in callees)
    return any(name.startswith(_EXTENSION_PREFIXES) for name in names)
