"""Deriving parameters without the inputs that `derive` does not look at, which may be costly."""

from collections.abc import Callable, Mapping
from typing import Any

from kernelmatch.base.arrays import Array
from kernelmatch.model.definitions import Inputs, Operation
from kernelmatch.operations.evaluate import parameters_for


class _TouchedError(BaseException):
    """Not an Exception, which the code under trial might catch."""


class _Untouchable:
    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise _TouchedError(self)

    __getattr__ = __array__ = __array_function__ = __array_ufunc__ = _refuse
    __getitem__ = __len__ = __bool__ = __eq__ = __hash__ = _refuse


UNTOUCHABLE: Any = _Untouchable()
"""Stands for an input that `derive` should not need."""


def parameters_from_few(
    operation: Operation, fetch: Callable[[int], Array | None], parameters: Mapping[str, Any]
) -> dict[str, Any] | None:
    """With the derived ones. `fetch` gives the input at a place, once that is needed.

    Returns None if it is asked for one that it does not have.
    """
    arrays: list[Any] = [_Untouchable() for _ in operation.input_names]
    while True:
        unfetched = [n for n, each in enumerate(arrays) if type(each) is _Untouchable]
        try:
            return parameters_for(operation, Inputs(tuple(arrays), parameters), parameters)
        except _TouchedError as touched:
            needed = [n for n in unfetched if arrays[n] is touched.args[0]] or unfetched
        except Exception:  # As from `2 * x`, which Python refuses without asking x.
            if not (needed := unfetched):
                raise
        for place in needed:
            arrays[place] = fetch(place)
            if arrays[place] is None:
                return None
