"""Hash a plain function, to tell when kernels compiled from it may be reused in this process."""

from collections.abc import Callable
from typing import Any

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.disk_cache import log
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.core.flat_function import users_function
from kernelmatch.core.function_uses import DATA_READERS
from kernelmatch.core.randomness.generators import generator_of, is_generator_object

_PURE_PACKAGES = {
    *("numpy", "scipy", "numba", "kernelmatch", "builtins", "math", "cmath", "statistics"),
    *("operator", "_operator", "itertools", "functools", "_functools", "collections", "copy"),
    *("dataclasses", "enum", "typing", "abc", "numbers", "fractions", "contextlib", "warnings"),
    *("random", "_random"),
}
"""The results of these packages follow from their arguments, except for `DATA_READERS`.
Random numbers are drawn anew in each call, and are never part of a kernel."""
_DYNAMIC_LOOKUPS = {"getattr", "vars", "__dict__", "attrgetter"}
"""The key covers only the attributes that the code names, and these can reach the others."""


class _ProcessFingerprint(NumbaFingerprint):
    """A fingerprint in which a random generator is its identity, since its state may change."""

    def add(self, value: Any) -> None:
        owner = value if is_generator_object(value) else generator_of(value)
        # The kernels that are stored under the key hold the generator, so its id stays its own.
        super().add(value if owner is None else (id(owner), getattr(value, "__name__", "")))


def code_key(name: str, function: Callable[..., Any], *values: object) -> str | None:
    """Hash the values, and the function's code, helpers and globals.

    Return None if the function may read anything else, such as a file or the environment. A trace
    would have turned what it read into a constant.
    """
    fingerprint = _ProcessFingerprint(users_function(function))
    try:
        key = fingerprint.digest(function, *values)
        if fingerprint.uses_cached_function:
            raise FingerprintError("it uses a cached function")
        readers = (DATA_READERS | _DYNAMIC_LOOKUPS).intersection(fingerprint.names)
        if impure := (fingerprint.packages - _PURE_PACKAGES) | readers:
            raise FingerprintError(f"it uses {min(impure)}, which may read outside state")
    except FingerprintError as error:
        log.debug("%s is compiled every time: %s", name, error)
        return None
    return key
