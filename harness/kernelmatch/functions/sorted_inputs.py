"""Find the examples that must stay sorted at other sizes, since the function may search them."""

from kernelmatch.core.arrays import Array
from kernelmatch.core.randomness.search import find_random_uses
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.loading import Function

_SEARCHES = {"searchsorted", "interp", "digitize", "histogram", "histogram2d", "histogramdd"}


def find_sorted_inputs(function: Function, arguments: BoundArguments) -> tuple[int, ...]:
    """Return their indices. Any other function should be probed with its values out of order."""
    if _SEARCHES.isdisjoint(find_random_uses(function, arguments.values).names):
        return ()
    return tuple(n for n, array in enumerate(arguments.arrays.values()) if _is_sorted(array))


def _is_sorted(array: Array) -> bool:
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        return False
    return bool((array[:-1] <= array[1:]).all() or (array[:-1] >= array[1:]).all())
