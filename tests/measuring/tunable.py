"""Implementations with spaces. Each build is logged, with its process, to $BUILDS."""

import os
import signal
import time
from pathlib import Path

import numpy as np

import kernelmatch as km


def noise(shape, rng):
    return rng.random(shape, np.float32)


@km.operation(inputs=noise, reference_size=(128, 128))
def twice(x):
    return 2 * x


def log(*values):
    with Path(os.environ["BUILDS"]).open("a") as stream:
        print(os.getpid(), *values, file=stream)


def is_workload(x):
    return x.shape == (32, 32)


@km.implementation(twice, backend="numpy", tune={"ms": [9, 1, 30], "twin": [False, True]})
def napping(device, ms, twin):
    log(ms, twin)

    def kernel(out, x):
        if is_workload(x):
            time.sleep(ms / 1000)
        np.multiply(x, 2, out=out)

    return kernel


FAULTS = ["none", "tail", "big", "tired", "crash", "slower"]


@km.implementation(twice, backend="numpy", tune={"fault": FAULTS})
def faulty(device, fault):
    """Each fault makes it quicker than the right ones."""
    calls = 0

    def kernel(out, x):
        nonlocal calls
        calls += x.shape == (7, 5)
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if is_workload(x):
            time.sleep({"none": 0.004, "slower": 0.02}.get(fault, 0))
        np.multiply(x, 2, out=out)
        if {"tail": x.shape[1] == 1, "big": is_workload(x), "tired": calls > 10}.get(fault):
            out[-1] = -1

    return kernel


@km.implementation(twice, backend="pyopencl", tune={"group": [1 << 24, 8], "by": ["2", "?", "no"]})
def launched(device, group, by):
    import pyopencl as cl

    log(group, by)
    if by == "no":
        raise km.Unsupported("not this one")
    source = f"""kernel void twice(global float *out, global float *x, int size) {{
        int i = get_global_id(0);
        if (i < size) out[i] = {by} * x[i];
    }}"""
    launch = cl.Program(device.context, source).build().twice

    def kernel(out, x):
        items = -(-x.size // group) * group
        launch(device.queue, (items,), (group,), out.data, x.data, np.int32(x.size))

    return kernel


@km.implementation(twice, backend="numpy", tune={"a": range(1000), "b": range(1000)})
def endless(device, a, b):
    time.sleep(0.2)  # A slow build keeps a batch small.
    return lambda out, x: np.multiply(x, 2, out=out)


@km.implementation(twice, backend="numpy")
def fixed(device):
    def kernel(out, x):
        if is_workload(x):
            time.sleep(0.005)
        np.multiply(x, 2, out=out)

    return kernel
