"""What is inside each scope. They work on a verified rig, so what is timed is what was checked."""

from collections.abc import Callable, Sequence
from functools import partial

from kernelmatch.backends.base import Backend
from kernelmatch.base.arrays import Array
from kernelmatch.bench.clocks import Action, DeviceSampler, HostSampler, Sampler
from kernelmatch.bench.rig import Rig
from kernelmatch.model import scopes
from kernelmatch.model.definitions import Kernel


def device_sampler(backend: Backend, action: Action) -> Sampler:
    """Times work as the `kernel` scope does."""
    timeline = backend.timeline() if backend.device.is_gpu else None
    return DeviceSampler(action, timeline) if timeline else HostSampler(action, backend.wait)


def _on_host(rig: Rig, action: Action) -> Sampler:
    return HostSampler(action, rig.backend.wait)


def _round_trip(rig: Rig, kernel: Kernel, sources: Sequence[Array], result: Array) -> Sampler:
    call = rig.call_of(kernel)

    def trip() -> None:
        rig.upload(sources)
        call()
        rig.download(result)

    return _on_host(rig, trip)


SAMPLERS: dict[str, Callable[[Rig, Kernel], Sampler]] = {
    scopes.KERNEL: lambda rig, kernel: device_sampler(rig.backend, rig.call_of(kernel)),
    scopes.RESIDENT: lambda rig, kernel: _on_host(rig, rig.call_of(kernel)),
    scopes.UPLOAD: lambda rig, _: _on_host(rig, partial(rig.upload, rig.host_inputs)),
    scopes.DOWNLOAD: lambda rig, _: _on_host(rig, partial(rig.download, rig.host_output)),
    scopes.ROUNDTRIP: lambda rig, k: _round_trip(rig, k, rig.host_inputs, rig.host_output),
    scopes.PINNED: lambda rig, kernel: _round_trip(rig, kernel, *rig.pinned),
    scopes.FRESH: lambda rig, kernel: _on_host(
        rig, partial(rig.round_trip_afresh, kernel, rig.problem.parameters, rig.host_inputs)
    ),
}
