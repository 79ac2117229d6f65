"""Calls a kernel once, in a way that exposes unwritten outputs and work that the clock would miss.

The outputs are first filled with poison. The call can also be queued behind a blocked stream: work
on any other stream then runs too early or too late to be in the result.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array, is_c_ordered
from kernelmatch.core.errors import Unsupported
from kernelmatch.verification.buffers import CompiledKernel, KernelCall
from kernelmatch.verification.diagnosis import WrongResultError
from kernelmatch.verification.evaluate import SCALAR_ADVICE, returned_outputs
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.return_values import BadReturnError

_BLOCK_SECONDS = 2e-3

Caller = Callable[[Callable[[], object]], object]
"""Makes the call that it is given, and returns what that returns."""


class Poison(NamedTuple):
    """The bytes that outputs are filled with before a call."""

    number_byte: int
    boolean_byte: int


POISONS = (Poison(0xFF, 1), Poison(0x7E, 0))
"""There are two, because either one alone could happen to be the right answer."""
ZEROS = Poison(0, 0)


def poison_byte(poison: Poison, dtype: np.dtype[Any]) -> int:
    return poison.boolean_byte if dtype.kind == "b" else poison.number_byte


def checked_call(
    buffers: GuardedBuffers,
    compiled: CompiledKernel,
    poison: Poison | None,
    block_stream: bool = False,
    skip_verified: bool = False,
    caller: Caller = operator.call,
) -> tuple[list[Array], object]:
    """Return the results on the host, which the next call overwrites, and the kernel's own return.

    With `skip_verified`, results that have the same bits as the buffers' verified copies are not
    downloaded, and the list is empty. `caller` gets the kernel's call alone, and so can time it.
    """
    try:
        call = buffers.bind_problem(compiled)
        return _run(buffers, call, poison, block_stream, skip_verified, caller)
    except BadReturnError as bad:
        raise WrongResultError(bad.fault, buffers.problem, bad.evidence, None, bad.advice) from None
    except (WrongResultError, Unsupported):
        raise
    except Exception as error:
        signature = buffers.signature
        if scalars := [spec.name for spec in signature.inputs if not spec.shape]:
            error.add_note(f"{scalars[0]} arrives as an array with no axes; {SCALAR_ADVICE}")
        elif signature.returns_tuple and not compiled.returns and isinstance(error, TypeError):
            error.add_note("`out` is a tuple of arrays; fill each, as out[0][...] = value does")
        raise


def _run(
    buffers: GuardedBuffers,
    call: KernelCall,
    poison: Poison | None,
    block_stream: bool,
    skip_verified: bool,
    caller: Caller,
) -> tuple[list[Array], object]:
    backend, returns = buffers.backend, call.compiled.returns
    previous = [
        item for item in returned_outputs(buffers.returned, ()) if backend.arrays.is_array(item)
    ]
    # An immutable array cannot be read before its work has finished, on whatever stream.
    timer = backend.device_timer() if block_stream and backend.has_mutable_arrays else None
    if timer:
        snapshots = [backend.empty(spec.shape, spec.dtype) for spec in call.signature.results]
        hidden_inputs = _hide_inputs(buffers) if returns else []
        # Work that is not queued behind the block runs before the poison, which wipes it out.
        timer.block_stream(_BLOCK_SECONDS)
        for array, saved in hidden_inputs:
            backend.copy(array, saved)
    buffers.reset()
    if poison:
        for output, spec in zip(call.outputs, call.signature.outputs, strict=False):
            backend.fill(output, poison_byte(poison, spec.dtype))
    if not timer:
        backend.synchronize()
    with np.errstate(all="ignore"):
        returned = caller(call.run)
    results = call.results()
    if skip_verified and buffers.matches_verified_results(call):
        return [], returned
    to_read = [*results]
    if timer:
        # These copies are queued where the stop event would be, so they hold only timed work.
        for index, result in enumerate(results):
            if not isinstance(result, np.generic):
                backend.copy(snapshots[index], result)
                to_read[index] = snapshots[index]
    got = buffers.read(call, to_read)
    if returns:
        new = results[: len(call.signature.outputs)] if backend.has_mutable_arrays else results
        _poison_previous_results(buffers, previous, new, poison or POISONS[0])
    return got, returned


def _hide_inputs(buffers: GuardedBuffers) -> list[tuple[Any, Any]]:
    """Zero the inputs, and return each of them with a copy of its values.

    A returned array cannot be poisoned beforehand, so work that starts early must find no inputs.
    """
    backend = buffers.backend
    pairs = [
        (array, backend.empty(spec.shape, spec.dtype))
        for array, spec in zip(buffers.inputs, buffers.signature.inputs, strict=True)
    ]
    for array, saved in pairs:
        backend.copy(saved, array)
        backend.fill(array, 0)
    backend.synchronize()
    return pairs


def _poison_previous_results(
    buffers: GuardedBuffers, previous: Sequence[Any], results: Sequence[Any], poison: Poison
) -> None:
    """Overwrite what the previous call returned, or a memory pool would hand out right answers."""
    backend = buffers.backend
    for old in previous:
        if any(backend.arrays.starts_in(old, array) for array in buffers.inputs):
            continue  # It is an updated input that the kernel handed back.
        if any(
            backend.arrays.is_array(new) and backend.arrays.starts_in(new, old) for new in results
        ):
            raise WrongResultError(
                "returned the same memory as its last call",
                buffers.problem,
                "a cached or reused array, so the time would leave out work",
                advice="Return a new array, or as a plug-in fill `out` without returns=True",
            )
        is_read_only = isinstance(old, np.ndarray) and not old.flags.writeable
        if is_read_only or not backend.has_mutable_arrays:
            continue
        layout = backend.arrays.layout_of(old)
        if is_c_ordered(layout) and backend.arrays.as_contiguous(old) is old:
            backend.fill(old, poison_byte(poison, layout.dtype))
    backend.synchronize()
