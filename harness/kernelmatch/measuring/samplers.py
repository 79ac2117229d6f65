"""What is inside each scope. They work on a verified rig, so what is timed is what was checked."""

from collections.abc import Callable, Sequence
from functools import partial

from kernelmatch.backends.base import Backend
from kernelmatch.core import scopes
from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.measuring.clocks import Action, DeviceSampler, HostSampler, Sampler
from kernelmatch.verification.buffers import KernelCall
from kernelmatch.verification.checked_call import POISONS, poison_byte
from kernelmatch.verification.diagnosis import wrong_values_error
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.transfers.pipeline import PipelineTask


def device_sampler(backend: Backend, action: Action, reset: Action | None = None) -> Sampler:
    """Times work as the `kernel` scope does."""
    if backend.device.is_gpu and (timeline := backend.device_timer()):
        return DeviceSampler(action, timeline, reset=reset)
    return HostSampler(action, backend.synchronize, reset=reset)


def _on_host(rig: GuardedBuffers, action: Action) -> Sampler:
    return HostSampler(action, rig.backend.synchronize, reset=rig.reset)


def _resident(rig: GuardedBuffers, call: KernelCall) -> Sampler:
    """Keeping a result inside the clock would add 5% to a call of 3 µs."""
    return HostSampler(
        call.run_bare, rig.backend.synchronize, reset=rig.reset, keep=call.store_returned
    )


def _download(rig: GuardedBuffers, call: KernelCall) -> Sampler:
    rig.reset()
    call.run()
    return _on_host(
        rig, partial(call.download, rig.download_targets(call.signature), call.results())
    )


def _round_trip(
    rig: GuardedBuffers, call: KernelCall, inputs: Sequence[Array], results: Sequence[Array]
) -> Sampler:
    def trip() -> None:
        rig.upload(inputs, rig.problem.setup_inputs)
        call.run()
        call.download(results)

    return _on_host(rig, trip)


def _staged(rig: GuardedBuffers, call: KernelCall) -> Sampler:
    """It has other buffers than those that were verified, and may go in bands, so it is checked."""
    problem, conveyor, results = (
        rig.problem,
        rig.pipeline,
        rig.download_targets(rig.signature.with_scalars_packed()),
    )
    assert conveyor

    def trip() -> None:
        arguments = (
            rig.signature,
            rig.user_inputs,
            problem.parameters,
            problem.setup_inputs,
            results,
        )
        conveyor.submit(PipelineTask(call.compiled, *arguments))
        conveyor.finish()

    for each in results:
        byte_view(each).fill(poison_byte(POISONS[1], each.dtype))
    trip()
    got = (
        [results[0][n, ...] for n in range(results[0].size)]
        if rig.signature.returns_scalars
        else results
    )
    if mismatch := problem.mismatch(got):
        raise wrong_values_error(problem, mismatch, got, " in a staged round trip")
    return HostSampler(trip, rig.backend.synchronize)


SAMPLERS: dict[str, Callable[[GuardedBuffers, KernelCall], Sampler]] = {
    scopes.KERNEL: lambda rig, call: device_sampler(rig.backend, call.run, rig.reset),
    scopes.RESIDENT: _resident,
    scopes.UPLOAD: lambda rig, _: _on_host(
        rig, partial(rig.upload, rig.host_inputs, rig.problem.setup_inputs)
    ),
    scopes.DOWNLOAD: _download,
    scopes.ROUNDTRIP: lambda rig, c: _round_trip(
        rig, c, rig.host_inputs, rig.download_targets(c.signature)
    ),
    scopes.STAGED: _staged,
    scopes.PINNED: lambda rig, call: _round_trip(rig, call, *rig.pinned_copies(call.signature)),
    scopes.FRESH: lambda rig, call: _on_host(
        rig, partial(call.allocating_round_trip, rig.host_inputs, rig.problem.setup_inputs)
    ),
}
