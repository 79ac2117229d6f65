"""Runs an operation's `derive` without fetching the inputs that it does not look at.

An input can be costly to fetch, because it may be on a device or in a large file.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.shape_inference import small_inputs

FetchInput = Callable[[int], Array | None]
"""Returns the input with this index, or None if it is not available."""


class InputPlaceholder:
    """Stands in for an input that `derive` may not need. Any use of it is recorded, and raises."""

    __slots__ = ("was_used",)

    def __init__(self) -> None:
        self.was_used = False

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        self.was_used = True
        raise TypeError("this input is not available yet")

    __getattr__ = __array__ = __array_function__ = __array_ufunc__ = _refuse
    __getitem__ = __len__ = __bool__ = __eq__ = __hash__ = __repr__ = _refuse
    __class__ = property(_refuse)  # `isinstance` asks for it.


def derive_parameters_lazily(
    operation: Operation, fetch: FetchInput, parameters: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the parameters with the derived ones, or None if a needed input is not available."""
    if operation.derive is None:
        return kernel_parameters(operation, Inputs((), parameters), parameters)
    return _derive(operation, fetch, parameters, lazily=_accepts_placeholders(operation))


@lru_cache(maxsize=64)
def _accepts_placeholders(operation: Operation) -> bool:
    """Return whether `derive` gives the same values with placeholders, on a small sample.

    It does not if it passes one on, or notices one in a way that is not recorded, as `type(x)`.
    """
    try:
        sample = small_inputs(operation)
        fetch = sample.arrays.__getitem__
        lazy = _derive(operation, fetch, sample.parameters, lazily=True)
        eager = _derive(operation, fetch, sample.parameters, lazily=False)
        return repr(lazy) == repr(eager)
    except Exception:
        return False


def _derive(
    operation: Operation, fetch: FetchInput, parameters: Mapping[str, Any], lazily: bool
) -> dict[str, Any] | None:
    """Call `derive` again and again, each time with the inputs that it last tried to use."""
    arrays: list[Any] = [InputPlaceholder() for _ in operation.input_names]
    needed = [] if lazily else [*range(len(arrays))]
    while True:
        for index in needed:
            arrays[index] = fetch(index)
            if arrays[index] is None:
                return None
        unfetched = [index for index, array in enumerate(arrays) if type(array) is InputPlaceholder]
        derived = None
        try:
            derived = kernel_parameters(operation, Inputs(tuple(arrays), parameters), parameters)
        except Exception:  # The cause may be `2 * x`, which Python refuses without asking x.
            if not unfetched:
                raise
        needed = [index for index in unfetched if arrays[index].was_used]
        if derived is not None and not needed:
            return derived
        needed = needed or unfetched
