"""Long lists whose length stays as it is, such as `[0.0] * n` or a slice, which are arrays."""

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.lists import FIXED_LIST, GrowingList, is_numeric, site_at
from kernelmatch.compiler.tracing.loop_bounds import trip_count
from kernelmatch.compiler.tracing.numbers import HostNumber, example_of
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace
from kernelmatch.compiler.tracing.registry import handles
from kernelmatch.compiler.tracing.sequences import TracedSequence


class FixedList(GrowingList):
    """A list that is an array. With a `nesting` above 1, the array's rows are lists too."""

    def __init__(self, items: TracedArray, site: Hashable, nesting: int) -> None:
        self._items, self._site, self.nesting = items, site, nesting
        self.depth, self.holder, self._lengths = RECORDING.get().scope.depth, None, None

    def append(self, item: Any) -> NoReturn:
        self.refuse()

    def length(self) -> Any:
        return self._items.shape[0]

    def stacked(self) -> TracedArray:
        return self._items.copy()

    def _replace_items(self, items: TracedArray) -> None:
        self._items[...] = items

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return self._derived(self.stacked()[position])
        item = self._items[position]
        if self.nesting == 1:
            return item
        row = FixedList(item, self._site, self.nesting - 1)
        row.depth = self.depth
        return row

    def __setitem__(self, position: Any, item: Any) -> None:  # type: ignore[override]
        self._require_unheld()
        is_number = is_numeric(item) and as_array(item).is_number
        if isinstance(position, slice) or not is_number or self._items.ndim > 1:
            self.refuse()
        dtype = np.result_type(as_array(item).dtype, self._items.dtype)
        if dtype != self._items.dtype:
            RECORDING.get().known.fixed_lists[self._site] = dtype
            raise Retrace
        self._items[position] = item


@handles(FIXED_LIST)
def _fixed_list(items: TracedArray, site: Hashable, nesting: int) -> FixedList:
    """Return a list of these items, in any wider dtype that an assignment will need."""
    wider = RECORDING.get().known.fixed_lists.get(site)
    items = items.astype(items.dtype if wider is None else np.result_type(items.dtype, wider))
    if items.ndim > nesting:  # The user's list shares these arrays with whatever else holds them.
        items.root.read_only_reason = "an item of a list that grows"
    return FixedList(items, site, nesting)


def repeated(items: list[Any], count: Any) -> Any:
    """Trace `items * count`."""
    site, known = site_at(-1), RECORDING.get().known
    is_number = len(items) == 1 and type(example_of(items[0])) in (bool, int, float, complex)
    is_count = isinstance(count, HostNumber | int) and isinstance(example_of(count), int)
    is_long = is_number and is_count and TracedSequence(ZERO, index_of(count), ONE).is_long
    if not is_long or known.growing_lists.get(site) == {}:
        return items * count
    length = trip_count(index_of(count), is_nested=True)
    return _fixed_list(
        TracedArray(build.broadcast_to(as_array(items[0]).read(), (length,))), site, 1
    )
