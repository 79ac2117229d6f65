"""One call as the verifier makes it: on poisoned outputs, and perhaps behind a busy device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, is_c_ordered
from kernelmatch.core.errors import Unsupported
from kernelmatch.verification.buffers import CompiledKernel, KernelCall
from kernelmatch.verification.diagnosis import WrongResultError
from kernelmatch.verification.evaluate import SCALAR_ADVICE, returned_outputs
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.return_values import BadReturnError

_HOLD_SECONDS = 2e-3
Poison = tuple[int, int]
"""A byte for numbers, and one for booleans."""
POISONS: tuple[Poison, Poison] = ((0xFF, 1), (0x7E, 0))
"""Two, since any one of them is the right answer to something."""
ZEROS: Poison = (0, 0)


def poison_byte(poison: Poison, dtype: np.dtype[Any]) -> int:
    return poison[dtype.kind == "b"]


def checked_call(
    rig: GuardedBuffers,
    compiled: CompiledKernel,
    poison: Poison | None,
    held: bool = False,
    if_new: bool = False,
) -> tuple[list[Array], object]:
    """The results, which the next call overwrites; and whatever the kernel returned.

    `if_new`: there are no results if they repeat the rig's precedent.
    """
    try:
        return _results_of(rig, rig.bind_problem(compiled), compiled.returns, poison, held, if_new)
    except BadReturnError as bad:
        raise WrongResultError(bad.fault, rig.problem, bad.evidence, None, bad.advice) from None
    except (WrongResultError, Unsupported):
        raise
    except Exception as error:
        if scalars := [each.name for each in rig.signature.inputs if not each.shape]:
            error.add_note(f"{scalars[0]} arrives as an array with no axes; {SCALAR_ADVICE}")
        elif rig.signature.returns_tuple and not compiled.returns and isinstance(error, TypeError):
            error.add_note("`out` is a tuple of arrays; fill each, as out[0][...] = value does")
        raise


def _results_of(
    rig: GuardedBuffers,
    call: KernelCall,
    returns: bool,
    poison: Poison | None,
    held: bool,
    if_new: bool,
) -> tuple[list[Array], object]:
    backend = rig.backend
    earlier = [each for each in returned_outputs(rig.returned, ()) if backend.arrays.is_array(each)]
    # An immutable array cannot be read before its work has finished, on whatever stream.
    timeline = backend.device_timer() if held and backend.has_mutable_arrays else None
    if timeline:
        snapshots = [backend.empty(each.shape, each.dtype) for each in call.signature.results]
        hidden = _hide_inputs(rig) if returns else []
        # Work that does not queue behind the hold runs before the poison, which wipes it out.
        timeline.block_stream(_HOLD_SECONDS)
        for array, values in hidden:
            backend.copy(array, values)
    rig.reset()
    for output, spec in zip(call.outputs if poison else (), call.signature.outputs, strict=False):
        backend.fill(output, poison_byte(poison or ZEROS, spec.dtype))
    if not timeline:
        backend.synchronize()
    with np.errstate(all="ignore"):
        returned = call.run()
    results = call.results()
    if if_new and rig.matches_verified_results(call):
        return [], returned
    if timeline:
        # Queued where the stop event would be, so they hold only what the clock would have seen.
        for place, result in enumerate(results):
            if not isinstance(result, np.generic):
                backend.copy(snapshots[place], result)
        seen = [
            r if isinstance(r, np.generic) else s for r, s in zip(results, snapshots, strict=True)
        ]
    got = rig.read(call, seen if timeline else results)
    if returns:
        made = results[: len(call.signature.outputs)] if backend.has_mutable_arrays else results
        _retire(rig, earlier, made, poison or POISONS[0])
    return got, returned


def _hide_inputs(rig: GuardedBuffers) -> list[tuple[Any, Any]]:
    """A returned array cannot be poisoned beforehand, so early work must find no inputs."""
    backend = rig.backend
    hidden = [
        (array, backend.empty(spec.shape, spec.dtype))
        for array, spec in zip(rig.inputs, rig.signature.inputs, strict=True)
    ]
    for array, values in hidden:
        backend.copy(values, array)
        backend.fill(array, 0)
    backend.synchronize()
    return hidden


def _retire(
    rig: GuardedBuffers, earlier: Sequence[Any], results: Sequence[Any], poison: Poison
) -> None:
    """Poison the results of the call before, or a memory pool would hand out right answers."""
    backend = rig.backend
    for old in earlier:
        if any(backend.arrays.starts_in(old, array) for array in rig.inputs):
            continue  # An updated input that was handed back.
        if any(
            backend.arrays.is_array(new) and backend.arrays.starts_in(new, old) for new in results
        ):
            raise WrongResultError(
                "returned the same memory as its last call",
                rig.problem,
                "a cached or reused array, so the time would leave out work",
                advice="Return a new array, or fill `out` without returns=True",
            )
        if not backend.has_mutable_arrays or (
            isinstance(old, np.ndarray) and not old.flags.writeable
        ):
            continue
        if (
            is_c_ordered(placed := backend.arrays.layout_of(old))
            and backend.arrays.as_contiguous(old) is old
        ):
            backend.fill(old, poison_byte(poison, placed.dtype))
    backend.synchronize()
