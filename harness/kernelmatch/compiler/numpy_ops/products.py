"""Products of arrays, each written as a contraction of labelled axes."""

from collections.abc import Sequence
from functools import partial
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.numpy_ops.contraction import contract, contract_in_pairs
from kernelmatch.compiler.numpy_ops.elementwise import deliver
from kernelmatch.compiler.numpy_ops.views import moveaxis
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _einsum(
    called: str, subscripts: Any, *operands: Any, out: Any = None, optimize: Any = False
) -> Any:
    if not isinstance(subscripts, str):
        raise NoKernelError
    arrays = [*map(as_array, operands)]
    np.einsum(subscripts, *(np.ones((1,) * array.ndim) for array in arrays))  # This checks them.
    left, arrow, right = subscripts.replace(" ", "").replace("...", ".").partition("->")
    labels = [
        _expanded(text, array.ndim) for text, array in zip(left.split(","), arrays, strict=True)
    ]
    batch = sorted({label for own in labels for label in own if isinstance(label, int)})
    if not arrow:
        right = "." + "".join(sorted(c for c in set(left) - {",", "."} if left.count(c) == 1))
    kept = [label for c in right for label in (batch if c == "." else [c])]
    result = (contract_in_pairs if optimize else contract)(called, arrays, labels, kept)
    if len(arrays) == 1 and {*kept} == {*labels[0]}:
        result.root.may_overlap(arrays[0].root)  # NumPy gives a view.
    return deliver(result, out)


def _expanded(subscripts: str, rank: int) -> list[Any]:
    """Label the axes of an ellipsis with negative numbers, so that they align on the right."""
    batch = range(len(subscripts) - 1 - rank, 0)
    return [label for c in subscripts for label in (batch if c == "." else [c])]


def _require_equal(
    a: TracedArray, a_axes: Sequence[int], b: TracedArray, b_axes: Sequence[int]
) -> None:
    """Unlike `einsum`, the other products do not broadcast along the axes that they sum."""
    for one, other in zip(a_axes, b_axes, strict=True):
        RECORDING.get().equate(a.lengths[one], b.lengths[other])


def _tensordot(called: str, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    first, second = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    _require_equal(a, first, b, second)
    b_labels = [
        first[second.index(n)] if n in second else ascii_uppercase[n] for n in range(b.ndim)
    ]
    kept = [label for label in (*range(a.ndim), *b_labels) if label not in first]
    return contract(called, [a, b], [range(a.ndim), b_labels], kept)


def _dot(called: str, b_axis: int, a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return deliver(a * b, out)
    return deliver(_tensordot(called, a, b, (-1, max(b_axis, -b.ndim))), out)


handles(np.einsum)(partial(_einsum, "np.einsum"))
handles(np.tensordot)(partial(_tensordot, "np.tensordot"))
handles(np.dot)(partial(_dot, "np.dot", -2))
handles(np.inner)(partial(_dot, "np.inner", -1))
handles(np.vdot)(lambda a, b: _dot("np.vdot", -1, np.conj(np.ravel(a)), np.ravel(b)))
handles(np.outer)(lambda a, b: np.ravel(as_array(a))[:, None] * np.ravel(as_array(b)))


@handles(np.matmul)
def _matmul(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    _require_equal(a, [-1], b, [max(-2, -b.ndim)])
    left, rows = ("...ij", "i") if a.ndim > 1 else ("j", "")
    right, columns = ("...jk", "k") if b.ndim > 1 else ("j", "")
    result = _einsum("np.matmul", f"{left},{right}->...{rows}{columns}", a, b)
    return deliver(result, out[0] if isinstance(out, tuple) else out)


@handles(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    _require_equal(a, [-1], b, [-1])
    return _einsum("np.vecdot", "...i,...i->...", a.conj() if a.dtype.kind == "c" else a, b)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(as_array(a)[(..., *[None] * as_array(b).ndim)], as_array(b))


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == 2 and not _ufunc.signature:
        handles(_ufunc.outer)(partial(_outer, _ufunc))


@handles(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b, recording = as_array(a), as_array(b), RECORDING.get()
    if any(recording.example(vectors.lengths[-1]) != 3 for vectors in (a, b)):
        raise NoKernelError
    for vectors in a, b:
        recording.fix_length(vectors.lengths[-1])
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], axis=-1)
