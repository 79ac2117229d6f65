"""What is inside each scope. They work on a verified rig, so what is timed is what was checked."""

from collections.abc import Callable, Sequence
from functools import partial

from kernelmatch.backends.base import Backend
from kernelmatch.core import scopes
from kernelmatch.core.arrays import Array, bytes_of
from kernelmatch.measuring.clocks import Action, DeviceSampler, HostSampler, Sampler
from kernelmatch.verification.buffers import Call
from kernelmatch.verification.checked_call import POISONS, byte_of
from kernelmatch.verification.diagnosis import wrong_values
from kernelmatch.verification.guarded_buffers import Rig
from kernelmatch.verification.transfers.pipeline import Load


def device_sampler(backend: Backend, action: Action, reset: Action | None = None) -> Sampler:
    """Times work as the `kernel` scope does."""
    if backend.device.is_gpu and (timeline := backend.timeline()):
        return DeviceSampler(action, timeline, reset=reset)
    return HostSampler(action, backend.wait, reset=reset)


def _on_host(rig: Rig, action: Action) -> Sampler:
    return HostSampler(action, rig.backend.wait, reset=rig.reset)


def _resident(rig: Rig, call: Call) -> Sampler:
    """Keeping a result inside the clock would add 5% to a call of 3 µs."""
    return HostSampler(call.bare, rig.backend.wait, reset=rig.reset, keep=call.keep)


def _download(rig: Rig, call: Call) -> Sampler:
    rig.reset()
    call.run()
    return _on_host(rig, partial(call.download, rig.landings(call.form), call.results()))


def _round_trip(rig: Rig, call: Call, inputs: Sequence[Array], results: Sequence[Array]) -> Sampler:
    def trip() -> None:
        rig.upload(inputs, rig.problem.setup)
        call.run()
        call.download(results)

    return _on_host(rig, trip)


def _staged(rig: Rig, call: Call) -> Sampler:
    """It has other buffers than those that were verified, and may go in bands, so it is checked."""
    problem, conveyor, results = rig.problem, rig.conveyor, rig.landings(rig.form.packed())
    assert conveyor

    def trip() -> None:
        arguments = rig.form, rig.held_inputs, problem.parameters, problem.setup, results
        conveyor.carry(Load(call.compiled, *arguments))
        conveyor.finish()

    for each in results:
        bytes_of(each).fill(byte_of(POISONS[1], each.dtype))
    trip()
    got = [results[0][n, ...] for n in range(results[0].size)] if rig.form.is_scalars else results
    if mismatch := problem.mismatch(got):
        raise wrong_values(problem, mismatch, got, " in a staged round trip")
    return HostSampler(trip, rig.backend.wait)


SAMPLERS: dict[str, Callable[[Rig, Call], Sampler]] = {
    scopes.KERNEL: lambda rig, call: device_sampler(rig.backend, call.run, rig.reset),
    scopes.RESIDENT: _resident,
    scopes.UPLOAD: lambda rig, _: _on_host(
        rig, partial(rig.upload, rig.host_inputs, rig.problem.setup)
    ),
    scopes.DOWNLOAD: _download,
    scopes.ROUNDTRIP: lambda rig, c: _round_trip(rig, c, rig.host_inputs, rig.landings(c.form)),
    scopes.STAGED: _staged,
    scopes.PINNED: lambda rig, call: _round_trip(rig, call, *rig.pinned(call.form)),
    scopes.FRESH: lambda rig, call: _on_host(
        rig, partial(call.round_trip_afresh, rig.host_inputs, rig.problem.setup)
    ),
}
