"""The key under which what was compiled from a function may be used again in this process."""

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.disk_cache import log
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.core.function_uses import DATA_READERS

_PURE_PACKAGES = {
    *("numpy", "scipy", "numba", "kernelmatch", "builtins", "math", "cmath", "statistics"),
    *("operator", "_operator", "itertools", "functools", "_functools", "collections", "copy"),
    *("dataclasses", "enum", "typing", "abc", "numbers", "fractions", "contextlib", "warnings"),
}
"""Their results follow from their arguments, except for `DATA_READERS`."""
_BY_COMPUTED_NAME = {"getattr", "vars", "__dict__", "attrgetter"}
"""Of a module, only the attributes that the code names are in the key."""


def code_key(name: str, function: object, *values: object) -> str | None:
    """Covers its code, its helpers and the values that they read; None if that is not everything.

    A trace turns whatever the function reads from a file or the environment into a constant.
    """
    walk = NumbaFingerprint(function)
    try:
        key = walk.digest(function, *values)
        if walk.uses_cached_function:
            raise FingerprintError("it uses a cached function")
        readers = (DATA_READERS | _BY_COMPUTED_NAME).intersection(walk.names)
        if outside := (walk.packages - _PURE_PACKAGES) | readers:
            raise FingerprintError(f"it uses {min(outside)}, which may read outside state")
    except FingerprintError as error:
        log.debug("%s is compiled every time: %s", name, error)
        return None
    return key
