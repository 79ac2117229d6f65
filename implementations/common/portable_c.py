"""Turns a kernel in a `.c` file into CUDA or OpenCL, by putting a few macros in front of it.

A long kernel that is the same in both languages is written once in this way. Short kernels, and
those that are tuned for each compiler, have a `.cu` file and a `.cl` file instead.
"""

from pathlib import Path


def as_cuda(source: str) -> str:
    return Path(__file__).with_name("portable_c_cuda.h").read_text() + source


def as_opencl(source: str) -> str:
    return Path(__file__).with_name("portable_c_opencl.h").read_text() + source
