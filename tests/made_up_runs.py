"""These runs have invented times, for testing whatever reads a run. Nothing here was measured.

`made_up_run` takes the times that a test wants. `modelled_run` computes a whole suite from a
rough model of a large GPU, to give tables and charts realistic amounts and ranges of data.
"""

import base64
import dataclasses
import functools
import hashlib
import io
import math
import random

from backend_names import BUILT_IN_BACKENDS, CUDA_BACKENDS
from PIL import Image

from kernelmatch.core.sizes import parse_size
from kernelmatch.results import records

GPU = "Made-up GPU 80GB"
CPU = "Made-up Processor 8468"
HOST_BACKENDS = ("numpy", "numba-cpu", "opencv")
CALL_SCOPES = ("kernel", "resident", "roundtrip", "roundtrip_staged", "roundtrip_pinned")
CHAIN = "calibrate+stack_clipped+log10"


def timing(median, *, noise=0.002, flags=()):
    """Return nine samples, evenly spread over `median * (1 +- noise)`."""
    return records.Timing(tuple(median * (1 + noise * step / 4) for step in range(-4, 5)), flags)


def case(name, call=None, *, size="1024x1024", dataset="stars", status="ok", **kwargs):
    """Return a case. `name` is [operation/]backend/implementation, and log10 is the default.

    `call` is the time in the scopes that are one call on a CPU. Keywords that name a scope
    take seconds or a `Timing`; the rest are fields of `Case`.
    """
    operation, backend, implementation = ["log10", *name.split("/")][-3:]
    case_fields = {field.name for field in dataclasses.fields(records.Case)}
    seconds = dict.fromkeys(CALL_SCOPES, call) if call else {}
    seconds |= {scope: value for scope, value in kwargs.items() if scope not in case_fields}
    timings = {s: t if isinstance(t, records.Timing) else timing(t) for s, t in seconds.items()}
    fields = {key: value for key, value in kwargs.items() if key in case_fields}
    return records.Case(
        operation, backend, implementation, dataset, size, status, timings=timings, **fields
    )


def made_up_run(cases, *, gpu=GPU, cores=16, copy_rate=3e12, lines=None, **fields):
    """Return a complete run. With `gpu=None`, CUDA is absent and OpenCL runs on the CPU.

    Workloads move 8 bytes a pixel. `lines` maps backend/implementation to its length.
    """
    environment = records.Environment(
        "Linux x86_64", CPU, cores, 2**37, "3.12.0", "0.1.0", "abc1234"
    )
    defaults = {"created": "2026-01-05T10:00:00Z", "command": "run", "preset": "reference"}
    run = records.RunRecord(environment=environment, **{**defaults, "complete": True, **fields})
    run.cases = list(cases)
    run.backends = [_backend(name, gpu, cores) for name in BUILT_IN_BACKENDS]
    run.workloads = [_workload(*key) for key in dict.fromkeys(c.workload_id for c in run.cases)]
    for name in dict.fromkeys(c.operation for c in run.cases):
        run.operations.append(records.OperationRecord(name, f"What {name} computes.", "6 ULP"))
    for names in dict.fromkeys((c.operation, c.backend, c.implementation) for c in run.cases):
        length = (lines or {}).get("/".join(names[1:]), 10)
        text = f"def {names[2]}(device):  # {names[0]}, {names[1]}\n"
        text += "    total = kernel(out, image, blocks, threads)\n" * (length - 1)
        source = records.SourceFile(f"{names[0]}_{names[1]}.py", text)
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        run.implementations.append(
            records.ImplementationRecord(*names, "One way to do it.", (source,), length, digest)
        )
    for nbytes in sorted({workload.bytes_moved for workload in run.workloads}):
        run.ceilings.append(records.CeilingRecord(f"{CPU} (CPU)", nbytes, timing(nbytes / 5e10)))
        if gpu:
            run.ceilings.append(
                records.CeilingRecord(gpu, nbytes, timing(max(3e-6, nbytes / copy_rate)))
            )
    if gpu:
        copies = map(timing, (10.5e-3, 6.5e-3, 1.5e-3, 1.3e-3))
        run.buses.append(records.BusRecord(gpu, "cupy", 2**26, *copies))
    return run


def with_job(run, reading, calls=1, all_calls=1):
    run.jobs = [records.JobRecord(run.workloads[0].id, calls, all_calls, timing(reading))]
    return run


def chain_run(chain=CHAIN, **fields):
    """Return a chain on files where only staged transfer wins. Stage n takes n parts of a call."""

    def stages(name, total):
        parts = dict(enumerate(chain.split("+"), 1))
        return tuple(
            records.StageRecord(f"{operation}/{name}", timing(total * part / sum(parts)))
            for part, operation in parts.items()
        )

    def chained(name, work, **seconds):
        where = {"dataset": "lights", "size": "4096x4096", "stages": stages(name, work)}
        return case(f"{chain}/{name}", **where, **seconds)

    cases = [
        chained("numpy/plain", 7.9, call=7.9, job=9.0, first_call=8.0),
        chained("numba-cpu/tuned", 0.221, call=0.221, job=0.62, first_call=3.0),
    ]
    compiles = {"pycuda": 1.4, "pyopencl": 1.1, "cupy": 0.6, "numba-cuda": 2.5}
    trips = {"roundtrip": 0.23, "roundtrip_staged": 0.067, "roundtrip_pinned": 0.038}
    copies = {"upload": 0.22, "download": 6e-3, "job": 0.4}
    cases += [
        chained(
            f"{name}/tuned", 3e-3, kernel=3e-3, resident=3.1e-3, first_call=first, **trips, **copies
        )
        for name, first in compiles.items()
    ]
    return with_job(made_up_run(cases, **fields), 0.35)


def _backend(name, gpu, cores):
    versions = {name: "1.0"}
    if gpu and name not in HOST_BACKENDS:
        return records.BackendRecord(
            name, records.DeviceRecord(gpu, True, "580", 2**36, 132), None, versions
        )
    if name in CUDA_BACKENDS:
        return records.BackendRecord(name, reason="no NVIDIA driver", fix="install one")
    threads = 1 if name == "numpy" else cores
    return records.BackendRecord(name, records.DeviceRecord(CPU, False), threads, versions)


def _workload(operation, dataset, size, variant):
    shape = parse_size(size)
    nbytes = 4 * math.prod(shape)
    image = records.ArrayRecord("image", shape, "float32", nbytes, f"{dataset}-{size}")
    output = records.ArrayRecord("out", shape, "float32", nbytes)
    return records.Workload(operation, dataset, size, (image,), output, 2 * nbytes, variant=variant)


def picture(run, seed):
    """Add a preview to the run and return its key."""
    run.pictures[str(seed)] = _base64_png(seed)
    return str(seed)


@functools.cache
def _base64_png(seed):
    corner = random.Random(seed).uniform(-1.5, -0.5)
    stream = io.BytesIO()
    Image.effect_mandelbrot((160, 160), (corner, -1, corner + 2, 1), 60).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


# For each operation: its datasets, then NumPy's and the best parallel nanoseconds a pixel.
SUITE = {
    "log10": (("stars",), 0.93, 0.5),
    "calibrate": (("raws",), 2.4, 0.16),
    "stack_mean": (("frames",), 60, 2.5),
    "stack_median": (("frames",), 1400, 30),
    "hsv": (("photograph",), 40, 0.12),
    "histogram2d": (("photo", "noise", "constant"), 62, 0.4),
    "most_saturated": (("photo",), 0.05, 0.06),
    "slope": (("terrain",), 22, 1.6),
    "hillshade": (("terrain",), 31, 0.9),
}
SWEEP = tuple(f"{2**power}x{2**power}" for power in range(7, 14))
# For each implementation: its lines of code, and its kernel's time over a plain copy's.
GPU_CODE = {"plain": (14, 1.9), "tuned": (48, 1.03), "library": (4, 2.4)}


def modelled_run(preset="reference", *, gpu=GPU, operations=tuple(SUITE), seed=0, **fields):
    """Return a run of the built-in operations, with times from a rough model of a large GPU."""
    rng = random.Random(seed)
    sizes = SWEEP if preset == "sweep" else ("4096x4096",)
    cases = [
        modelled
        for operation in operations
        for dataset in SUITE[operation][0][: None if preset == "reference" else 1]
        for size in sizes
        for modelled in _modelled_cases(operation, dataset, size, gpu, size == sizes[0], rng)
    ]
    lines = {f"{b}/{name}": code[0] for b in BUILT_IN_BACKENDS for name, code in GPU_CODE.items()}
    run = made_up_run(cases, gpu=gpu, cores=16 if gpu else 2, lines=lines, preset=preset, **fields)
    run.workloads = [
        dataclasses.replace(
            workload,
            input_picture=picture(run, workload.dataset),
            reference_picture=picture(run, workload.operation),
        )
        for workload in run.workloads
    ]
    run.cases = [
        dataclasses.replace(timed, result_picture=timed.operation) if timed.timings else timed
        for timed in run.cases
    ]
    return run


def _modelled_cases(operation, dataset, size, gpu, with_first_call, rng):
    _, numpy_ns, parallel_ns = SUITE[operation]
    pixels = math.prod(parse_size(size))
    parallel = 8e-6 + pixels * parallel_ns * (1e-9 if gpu else 6e-9)

    def timed(name, first_call, **seconds):
        seconds |= {"first_call": first_call} if with_first_call else {}
        drift = rng.uniform(0.99, 1.01)
        timings = {s: timing(t * drift, noise=rng.uniform(0.005, 0.06)) for s, t in seconds.items()}
        return case(f"{operation}/{name}", size=size, dataset=dataset, **timings)

    on_cpu = {
        "numpy/plain": (1e-6 + pixels * numpy_ns * 1e-9, 1e-4),
        "numba-cpu/plain": (parallel * 1.7, 0.7),
        "numba-cpu/tuned": (parallel, 1.1),
        "opencv/library": (parallel * 2.5, 2e-3),
    }
    if not gpu:
        on_cpu |= {"pyopencl/plain": (parallel * 3, 0.9), "pyopencl/tuned": (parallel * 2, 1.2)}
    for name, (call, start) in on_cpu.items():
        fresh = call + pixels * 6e-10
        yield timed(name, start + call, roundtrip_fresh=fresh, **dict.fromkeys(CALL_SCOPES, call))

    launches = {"pycuda": 12e-6, "pyopencl": 22e-6, "cupy": 11e-6, "numba-cuda": 38e-6}
    for backend, launch in launches.items():
        for name, (_, slowdown) in GPU_CODE.items():
            if name == "library" and backend != "cupy":
                continue
            full_name = f"{backend}/{name}"
            if gpu:
                kernel = 3.5e-6 + pixels * 8 / 3.3e12 * slowdown * max(1, numpy_ns / 50)
                up, down = 15e-6 + pixels * 6.3e-10, 15e-6 + pixels * 3.9e-10
                call = kernel + launch
                yield timed(
                    full_name,
                    rng.uniform(0.15, 1.4),
                    kernel=kernel,
                    resident=call,
                    upload=up,
                    download=down,
                    roundtrip=up + call + down,
                    roundtrip_staged=60e-6 + call + pixels * 4e-10,
                    roundtrip_pinned=20e-6 + call + pixels * 1.7e-10,
                    roundtrip_fresh=up + call + down * 4.5,
                )
            elif backend in CUDA_BACKENDS:
                where = {"size": size, "dataset": dataset, "reason": "no NVIDIA driver"}
                yield case(f"{operation}/{full_name}", status="unavailable", **where)
