"""Runs a function in NumPy, in the IR's interpreter and as a port, with results in one form."""

from itertools import compress

import numpy as np
from plain_numba import uncompiled
from porting_kit import arguments_of, module_of

from kernelmatch.backends import open_backend
from kernelmatch.compiler import write_ports
from kernelmatch.compiler.ir.interpreter import Interpreter
from kernelmatch.compiler.ir.statements import HostStep, all_statements
from kernelmatch.compiler.tracing.trace import trace
from kernelmatch.core.call_signature import collection_to_tuple


def _split(arguments):
    arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
    return arrays, {name: value for name, value in arguments.items() if name not in arrays}


def numeric_arguments(function, *args, **kwargs):
    """The arguments that a port takes. An object that is a default stays inside the function."""
    arguments = arguments_of(function, *args, **kwargs)
    return {
        k: v
        for k, v in arguments.items()
        if isinstance(v, np.ndarray | np.generic | int | float | str)
    }


class Traced:
    """A function that has been traced on some arguments, and can be run on others."""

    def __init__(self, function, *args, **kwargs):
        self.function, self.arguments = function, numeric_arguments(function, *args, **kwargs)
        self.trace = trace(function, self.arguments)

    @property
    def host_steps(self):
        statements = all_statements(self.trace.program.body)
        return [step.label.partition(",")[0] for step in statements if type(step) is HostStep]

    def in_numpy(self, **changed):
        """Return the outputs, and every input as the call leaves it."""
        arrays, parameters = _split(self.arguments | changed)
        copies = {name: array.copy() for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            answer = collection_to_tuple(self.function(**copies, **parameters))
        items = answer if isinstance(answer, tuple) else () if answer is None else (answer,)
        updated = [copies[name] for name in self._updated_names()]
        items = [item for item in items if not any(item is array for array in updated)]
        return [*map(np.asarray, items)], [*copies.values()]

    def _updated_names(self):
        program, names = self.trace.program, [*_split(self.arguments)[0]]
        return [names[program.inputs.index(value)] for value in program.updates]

    def interpreted(self, **changed):
        arrays, parameters = _split(self.arguments | changed)
        program, recording = self.trace.program, self.trace.recording
        lengths = [length for array in arrays.values() for length in array.shape]
        variables = dict(zip(recording.known.axes, lengths, strict=True))
        variables |= {name: parameters[own] for name, own in recording.known.parameters.items()}
        interpreter = Interpreter(
            dict(zip(program.inputs, arrays.values(), strict=True)), variables
        )
        for source, name in recording.guards.derived.items():
            interpreter.variables[name] = int(eval(source, interpreter.variables))
        for condition in self._guards():
            assert eval(condition, interpreter.variables), f"the port needs {condition}"
        with np.errstate(all="ignore"):
            results, count = interpreter.run(program), len(program.outputs)
        updated = dict(zip(self._updated_names(), results[count:], strict=True))
        is_output = [
            not eval(program.handed_back.get(name, "False"), interpreter.variables)
            for name in program.outputs
        ]
        return [*compress(results, is_output)], [*(arrays | updated).values()]

    def _guards(self):
        known, guards = self.trace.recording.known, self.trace.recording.guards
        yield from (f"{axis} == {length}" for axis, length in known.axes.items())
        yield from (f"{name} == {known.examples[name]!r}" for name in known.fixed)
        yield from (bound.as_condition() for bound, _ in guards.bounds)
        yield from guards.conditions

    def out_argument(self, outputs):
        return [tuple(outputs)] if self.trace.program.is_tuple and outputs else outputs

    def builder(self, backend_name):
        ports = write_ports(self.function, self.arguments, "mine")
        assert [line for line in ports.text.splitlines() if len(line) > 100] == []
        module = module_of(ports.text)
        setattr(module, ports.globals_name, ports.globals)
        return getattr(module, f"mine_{backend_name.replace('-', '_')}")

    def port(self, backend=None):
        """Return a function that runs the port as `in_numpy` runs the original.

        With no backend, the port for Numba runs as plain Python.
        """
        if backend is None:
            backend, kernel = open_backend("numpy"), uncompiled(self.builder("numba-cpu"))
        else:
            kernel = self.builder(backend.name)(backend.device)
            backend.settings.silence_small_input_warnings()

        def run(like=None, **changed):
            arrays, parameters = _split(self.arguments | changed)
            wanted = (like or self.in_numpy(**changed))[0]
            outputs = [backend.to_device(np.full(a.shape, 77, a.dtype)) for a in wanted]
            inputs = [backend.to_device(array.copy()) for array in arrays.values()]
            with np.errstate(all="ignore"):
                kernel(*self.out_argument(outputs), *inputs, **parameters)
            backend.synchronize()
            return [[*map(backend.to_host, group)] for group in (outputs, inputs)]

        return run


def assert_same(got, wanted, rtol=1e-10):
    """Compare shapes, dtypes and values. `rtol` is for float64, and is scaled for float32."""
    for own_group, right_group in zip(got, wanted, strict=True):
        for own, right in zip(own_group, right_group, strict=True):
            assert (own.shape, own.dtype) == (right.shape, right.dtype)
            if right.dtype.kind not in "fc":
                np.testing.assert_array_equal(own, right)
                continue
            tolerance = rtol if np.finfo(right.dtype).bits == 64 else max(rtol, 1e-5) if rtol else 0
            scale = np.abs(right[np.isfinite(right)]).max(initial=0)
            np.testing.assert_allclose(own, right, rtol=tolerance, atol=tolerance * scale)
