"""Defines what is inside each scope's clock.

The samplers use the buffers that the verifier used, so that what is timed is what was checked.
"""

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
    """Return a sampler that times `action` as the `kernel` scope would."""
    if backend.device.is_gpu and (timer := backend.device_timer()):
        return DeviceSampler(action, timer, reset=reset)
    return HostSampler(action, backend.synchronize, reset=reset)


def _on_host(buffers: GuardedBuffers, action: Action) -> Sampler:
    return HostSampler(action, buffers.backend.synchronize, reset=buffers.reset)


def _kernel(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    return device_sampler(buffers.backend, call.run, buffers.reset)


def _resident(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    # Storing a returned result inside the clock would add 5% to a call of 3 µs.
    return HostSampler(
        call.run_bare, buffers.backend.synchronize, reset=buffers.reset, keep=call.store_returned
    )


def _upload(buffers: GuardedBuffers, _call: KernelCall) -> Sampler:
    upload = partial(buffers.upload, buffers.host_inputs, buffers.problem.setup_inputs)
    return _on_host(buffers, upload)


def _download(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    buffers.reset()
    call.run()
    download = partial(call.download, _touched_targets(buffers, call), call.results())
    return _on_host(buffers, download)


def _pageable_round_trip(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    return _round_trip(buffers, call, buffers.host_inputs, _touched_targets(buffers, call))


def _touched_targets(buffers: GuardedBuffers, call: KernelCall) -> list[Array]:
    """A long call gets no warm-up, so its first sample would include their page faults."""
    targets = buffers.download_targets(call.signature)
    for target in targets:
        target.fill(0)
    return targets


def _pinned_round_trip(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    return _round_trip(buffers, call, *buffers.pinned_copies(call.signature))


def _round_trip(
    buffers: GuardedBuffers, call: KernelCall, inputs: Sequence[Array], results: Sequence[Array]
) -> Sampler:
    def round_trip() -> None:
        buffers.upload(inputs, buffers.problem.setup_inputs)
        call.run()
        call.download(results)

    return _on_host(buffers, round_trip)


def _fresh_round_trip(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    inputs, setup_inputs = buffers.host_inputs, buffers.problem.setup_inputs
    return _on_host(buffers, partial(call.allocating_round_trip, inputs, setup_inputs))


def _staged_round_trip(buffers: GuardedBuffers, call: KernelCall) -> Sampler:
    problem, pipeline = buffers.problem, buffers.pipeline
    results = buffers.download_targets(buffers.signature.with_scalars_packed())
    assert pipeline

    def round_trip() -> None:
        pipeline.submit(
            PipelineTask(
                call.compiled,
                buffers.signature,
                buffers.user_inputs,
                problem.parameters,
                problem.setup_inputs,
                results,
            )
        )
        pipeline.finish()

    # The pipeline has buffers of its own and may work in bands, so its result is checked here.
    for result in results:
        byte_view(result).fill(poison_byte(POISONS[1], result.dtype))
    round_trip()
    got = results
    if buffers.signature.returns_scalars:
        got = [results[0][index, ...] for index in range(results[0].size)]
    if mismatch := problem.mismatch(got):
        raise wrong_values_error(problem, mismatch, got, " in a staged round trip")
    return HostSampler(round_trip, buffers.backend.synchronize)


SAMPLERS: dict[str, Callable[[GuardedBuffers, KernelCall], Sampler]] = {
    scopes.KERNEL: _kernel,
    scopes.RESIDENT: _resident,
    scopes.UPLOAD: _upload,
    scopes.DOWNLOAD: _download,
    scopes.ROUNDTRIP: _pageable_round_trip,
    scopes.STAGED: _staged_round_trip,
    scopes.PINNED: _pinned_round_trip,
    scopes.FRESH: _fresh_round_trip,
}
