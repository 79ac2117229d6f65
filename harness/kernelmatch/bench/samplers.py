"""What is inside each scope."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

from kernelmatch.backends.base import Backend
from kernelmatch.bench.clocks import Action, DeviceSampler, HostSampler, Sampler
from kernelmatch.bench.rig import Rig
from kernelmatch.model.definitions import Array, Kernel

COPY_SCOPES = ("upload", "download")


def measured_as(scope: str, backend: Backend) -> str | None:
    """The scope whose samples serve for this one, or None where it has no meaning."""
    if backend.shares_host_memory:
        if scope in COPY_SCOPES:
            return None
        return scope if scope == "roundtrip_fresh" else "resident"
    return "resident" if scope == "kernel" and not backend.device.is_gpu else scope


def device_sampler(backend: Backend, action: Action) -> Sampler:
    """Times work as the `kernel` scope does."""
    timeline = backend.timeline() if backend.device.is_gpu else None
    return DeviceSampler(action, timeline) if timeline else HostSampler(action, backend.wait)


class Scopes:
    """Samplers on a verified rig, so that the buffers that are timed are those that are checked."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._backend = rig, rig.backend

    def sampler(self, scope: str, kernel: Kernel) -> Sampler:
        rig, backend = self._rig, self._backend
        call = rig.bind(kernel)
        action: Action
        match measured_as(scope, backend):
            case "kernel":
                return device_sampler(backend, call)
            case "resident":
                action = call
            case "upload":
                action = partial(self._upload, rig.host_inputs)
            case "download":
                action = partial(backend.download, rig.host_output, rig.output.array)
            case "roundtrip":
                action = partial(self._round_trip, call, rig.host_inputs, rig.host_output)
            case "roundtrip_pinned":
                action = partial(self._round_trip, call, *self._pinned)
            case "roundtrip_fresh":
                action = partial(self._fresh_round_trip, kernel)
            case _:
                raise ValueError(f"{scope} cannot be sampled on {backend.record.name}")
        return HostSampler(action, backend.wait)

    @cached_property
    def _pinned(self) -> tuple[list[Array], Array]:
        pinned = []
        for array in (*self._rig.host_inputs, self._rig.host_output):
            pinned.append(self._backend.pinned(array.shape, array.dtype))
            pinned[-1][...] = array
        return pinned[:-1], pinned[-1]

    def _upload(self, sources: Sequence[Array]) -> None:
        for target, source in zip(self._rig.inputs, sources, strict=True):
            self._backend.upload(target.array, source)

    def _round_trip(self, call: Action, sources: Sequence[Array], result: Array) -> None:
        self._upload(sources)
        call()
        self._backend.download(result, self._rig.output.array)

    def _fresh_round_trip(self, kernel: Kernel) -> None:
        rig, backend = self._rig, self._backend
        inputs = [backend.to_device(array) for array in rig.host_inputs]
        out = backend.empty(rig.host_output.shape, rig.host_output.dtype)
        kernel(out, *inputs, **rig.problem.parameters)
        backend.to_host(out)
