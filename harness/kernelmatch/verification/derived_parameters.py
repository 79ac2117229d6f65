"""Deriving parameters without the inputs that `derive` does not look at, which may be costly."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.shape_inference import small_inputs

Fetch = Callable[[int], Array | None]


class InputPlaceholder:
    """Stands for an input that `derive` should not need. It notes any use, and refuses it."""

    __slots__ = ("uses",)

    def __init__(self) -> None:
        self.uses = 0

    def _refuse(self, *_: Any, **__: Any) -> Any:
        self.uses += 1
        raise TypeError("this input is not to be had yet")

    __getattr__ = __array__ = __array_function__ = __array_ufunc__ = _refuse
    __getitem__ = __len__ = __bool__ = __eq__ = __hash__ = __repr__ = _refuse
    __class__ = property(_refuse)  # `isinstance` asks for it.


def derive_parameters_lazily(
    operation: Operation, fetch: Fetch, parameters: Mapping[str, Any]
) -> dict[str, Any] | None:
    """With the derived ones. `fetch` gives the input at a place, once that is needed.

    Returns None if it is asked for one that it does not have.
    """
    if operation.derive is None:
        return kernel_parameters(operation, Inputs((), parameters), parameters)
    return _derived(operation, fetch, parameters, is_sparing=_may_be_spared(operation))


@lru_cache(maxsize=64)
def _may_be_spared(operation: Operation) -> bool:
    """Not if it tells a stand-in from an array unnoticed, as by its type, or hands one on."""
    with suppress(Exception):
        sample = small_inputs(operation)
        sparing, plain = (
            _derived(operation, sample.arrays.__getitem__, sample.parameters, each)
            for each in (True, False)
        )
        return repr(sparing) == repr(plain)
    return False


def _derived(
    operation: Operation, fetch: Fetch, parameters: Mapping[str, Any], is_sparing: bool
) -> dict[str, Any] | None:
    arrays: list[Any] = [InputPlaceholder() for _ in operation.input_names]
    needed = [] if is_sparing else [*range(len(arrays))]
    while True:
        for place in needed:
            arrays[place] = fetch(place)
            if arrays[place] is None:
                return None
        unfetched = [n for n, each in enumerate(arrays) if type(each) is InputPlaceholder]
        found = None
        try:
            found = kernel_parameters(operation, Inputs(tuple(arrays), parameters), parameters)
        except Exception:  # Perhaps from `2 * x`, which Python refuses without asking x.
            if not unfetched:
                raise
        needed = [place for place in unfetched if arrays[place].uses]
        if found is not None and not needed:
            return found
        needed = needed or unfetched
