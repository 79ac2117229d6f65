"""Runs ports once at small sizes and checks their results, for a memory checker to watch.

oclgrind --data-races python tests/compiler/run_ports.py pyopencl --device oclgrind [NAME...]
compute-sanitizer python tests/compiler/run_ports.py pycuda [NAME...]
"""

import argparse
from functools import partial

import element_loop_cases
import indexing_calls
import numpy as np
import numpy_calls
from porting_kit import PROGRAMS, module_of
from three_ways import Traced, assert_same

from kernelmatch.backends import open_backend


def _loop(name):
    make = element_loop_cases.arguments
    return Traced(element_loop_cases.CASES[name][0], **make(40, 50)), make(13, 21)


def _calls(family):
    source = indexing_calls.HELPERS + numpy_calls.source_of(indexing_calls.FAMILIES[family])
    make = numpy_calls.arguments
    return Traced(module_of(source).calls, **make(8, 11)), make(13, 21)


def _program(name):
    traced = Traced(getattr(PROGRAMS, name), *PROGRAMS.EXAMPLES[name](np.random.default_rng(0), 37))
    return traced, {key: 2 for key in ("steps", "limit") if key in traced.arguments}


CASES = {
    **{name: partial(_loop, name) for name in element_loop_cases.CASES},
    **{name: partial(_calls, name) for name in indexing_calls.FAMILIES},
    **{name: partial(_program, name) for name in PROGRAMS.FULL},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("backend")
    parser.add_argument("names", nargs="*", default=[*CASES])
    parser.add_argument("--device")
    args = parser.parse_intermixed_args()
    backend = open_backend(args.backend, args.device)
    backend.activate()
    for name in args.names:
        traced, arguments = CASES[name]()
        assert_same(traced.port(backend)(**arguments), traced.in_numpy(**arguments))
        print(f"{name} is right on {backend.device.name}", flush=True)
