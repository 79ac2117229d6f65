"""The host's side of a port: one `@km.implementation` for each library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelmatch.compiler.c_language import CudaC, OpenclC
from kernelmatch.compiler.checks import (
    array_names,
    math_import,
    reporting_errors,
    returned_names,
    unpacking,
)
from kernelmatch.compiler.cpu_kernels import cpu_functions
from kernelmatch.compiler.elements import routines
from kernelmatch.compiler.gpu_kernels import finish_slots, gpu_functions
from kernelmatch.compiler.graph import Program, Storage
from kernelmatch.compiler.language import Formal, Language
from kernelmatch.compiler.layout import Lines, as_tuple, indented, paragraphs, quoted
from kernelmatch.compiler.linear import product
from kernelmatch.compiler.numba_language import NumbaCudaPython, NumbaPython, numpy_type
from kernelmatch.compiler.record import Recording
from kernelmatch.compiler.stages import SPACE, STRIP, THREADS, KernelStage

_LONGEST_NUMBA_TUPLE = 30
_NO_FUSING = "# Fused multiply-adds are off, since NumPy rounds each product."


class Subject(NamedTuple):
    """What is being ported."""

    operation: str
    stem: str
    program: Program
    recording: Recording
    stages: Sequence[KernelStage]


def _text(name: str, functions: Sequence[Lines]) -> Lines:
    return [f'{name} = """', *indented(paragraphs(*functions)), '"""']


class PortWriter(ABC):
    backend: str
    language: Language
    allocation: str
    """Of a scratch array of `size` and `dtype`."""
    download = "{}.get()"
    """Makes a NumPy array of a scratch array, once the kernels before it have finished."""
    has_index = True
    """Whether the kernels are compiled for the narrowest index that will do."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.stages = subject, subject.stages
        targets = [target for each in self.stages for target in each.sweep.targets]
        self.scratches = [each for each in targets if each.is_scratch]
        self.reductions = [each for each in self.stages if each.sweep.reduction]

    @abstractmethod
    def imports(self) -> Lines: ...

    @abstractmethod
    def definitions(self) -> list[Lines]: ...

    @abstractmethod
    def launch(self, name: str, blocks: str, given: str) -> str: ...

    def obstacle(self) -> str:
        """Why the library cannot take this function, if it cannot."""
        most = max(len(each.sweep.targets) for each in self.stages)
        if isinstance(self.language, NumbaPython) and most > _LONGEST_NUMBA_TUPLE:
            return f"Numba takes {_LONGEST_NUMBA_TUPLE} results of one shape, and there are {most}"
        return ""

    def functions(self) -> list[Lines]:
        own = (each for stage in self.stages for each in gpu_functions(self.language, stage))
        return [*routines(self.language, self.stages), *own]

    def kernel_names(self) -> Iterator[str]:
        for stage in self.stages:
            yield f"{stage.name}_kernel"
            yield from [f"{stage.name}_finish"] * bool(stage.sweep.reduction)

    def tuned(self) -> list[str]:
        """The builder's arguments after the device."""
        return [THREADS, *[STRIP] * any(each.has_strip for each in self.stages)]

    def header(self, wide: str = "long long") -> Lines:
        """What goes before the C source."""
        constants = ", ".join(f"{name} = {{{name}}}" for name in self.tuned())
        return [
            f"header = f\"typedef {{'int' if index is np.int32 else '{wide}'}} idx_t;\"",
            *[f'header += f"enum {{{{ {constants} }}}};"'] * bool(constants),
        ]

    def argument(self, slot: Formal, value: str) -> str:
        return f"index({value})" if slot.dtype is None and self.has_index else value

    def arguments(self, stage: KernelStage, slots: Sequence[Formal]) -> str:
        values = {"size": product(stage.sweep.shape), "count": "blocks"}
        return ", ".join(self.argument(each, values.get(each.name, each.name)) for each in slots)

    def run(self, stage: KernelStage) -> Lines:
        lines = [f"blocks = {stage.blocks}"]
        given = self.arguments(stage, stage.kernel_slots)
        launch = self.launch(f"{stage.name}_kernel", "blocks", given)
        if not stage.sweep.reduction:
            return [*lines, launch]
        dtype = numpy_type(stage.sweep.targets[0].dtype)
        finish = self.launch(
            f"{stage.name}_finish", "1", self.arguments(stage, finish_slots(stage))
        )
        return [*lines, f'partials = scratch("partials", blocks, {dtype})', launch, finish]

    def scratch_count(self) -> int:
        return len(self.scratches) + len(self.reductions)

    def _preparation(self) -> Lines:
        _, stem, program, recording, stages = self.subject
        check = f"{stem}_numbers({', '.join(array_names(program))}, **parameters)"
        names = returned_names(recording)
        left = ", ".join(names) if names[1:] and len(", ".join(names)) < 80 else as_tuple(names)
        lines = [f"{left} = {check}" if names else check, *unpacking(program)]
        if self.has_index:
            shapes = [each.shape for each in program.inputs] + [s.sweep.shape for s in stages]
            sizes = [*dict.fromkeys(product(each) for each in shapes if each)] or ["1"]
            largest = f"max({', '.join(sizes)})" if sizes[1:] else sizes[0]
            lines += [
                f"index = np.int32 if {largest} < 2**30 else np.int64",
                "kernels = build(index)",
            ]
        return [*lines, *map(_scratch, self.scratches)]

    def _check(self, stage: KernelStage) -> Lines:
        sweep = stage.sweep
        if not sweep.check:
            return []
        numbers = [f"{self.download.format(target.name)}[0]" for target in sweep.targets]
        return reporting_errors(self.subject.operation, [sweep.check.format(*numbers)])

    def text(self) -> Lines:
        operation, stem, program, *_ = self.subject
        scratch = [
            f"@functools.lru_cache(maxsize={self.scratch_count()})",
            "def scratch(name, size, dtype):",
            f"    return {self.allocation}",
        ] * bool(self.scratch_count())
        work = self._preparation()
        for stage in self.stages:
            work += [*self.run(stage), *self._check(stage)]
        needs_math = math_import(stage.sweep.check for stage in self.stages)
        body = paragraphs(
            ["import functools"] * bool(self.has_index or scratch) + needs_math,
            self.imports(),
            *self.definitions(),
            scratch,
            [f"def kernel({', '.join([*array_names(program), '**parameters'])}):", *indented(work)],
            [*["build(np.int32)"] * self.has_index, "return kernel"],
        )
        declared = f'{quoted(operation)}, backend="{self.backend}", name="ported"'
        decorator = [f"@km.implementation({declared})"]
        if space := ", ".join(f'"{name}": {SPACE[name]}' for name in self.tuned()):
            given = [f"{declared},", f"tune={{{space}}},"]
            decorator = ["@km.implementation(", *indented(given), ")"]
        return [
            *decorator,
            f"def {stem}_{self.backend.replace('-', '_')}({', '.join(['device', *self.tuned()])}):",
            *indented(body),
        ]


def _scratch(array: Storage) -> str:
    size, dtype = product(array.shape), numpy_type(array.dtype)
    return f'{array.name} = scratch("{array.name}", {size}, {dtype})'


def _build(body: Lines, kernels: Sequence[str]) -> Lines:
    table = ["return {", *indented(kernels), "}"]
    return ["@functools.cache", "def build(index):", *indented([*body, *table])]


class PycudaWriter(PortWriter):
    backend, language, allocation = "pycuda", CudaC(), "gpuarray.empty(size, dtype)"

    def imports(self) -> Lines:
        arrays = ["from pycuda import gpuarray"] * bool(self.scratch_count())
        return [*arrays, "from pycuda.compiler import SourceModule"]

    def definitions(self) -> list[Lines]:
        module = 'module = SourceModule(header + source, options=["--fmad=false"])'
        kernels = [f'"{each}": module.get_function("{each}"),' for each in self.kernel_names()]
        build = _build([*self.header(), _NO_FUSING, module], kernels)
        return [_text("source", self.functions()), build]

    def launch(self, name: str, blocks: str, given: str) -> str:
        return f'kernels["{name}"]({given}, block=({THREADS}, 1, 1), grid=({blocks}, 1))'


class PyopenclWriter(PortWriter):
    backend, language = "pyopencl", OpenclC()
    allocation = "cl.array.empty(device.queue, size, dtype)"

    def imports(self) -> Lines:
        return ["import pyopencl as cl", *["import pyopencl.array"] * bool(self.scratch_count())]

    def definitions(self) -> list[Lines]:
        needs = [
            f"if device.max_threads_per_block < {THREADS}:",
            f'    raise km.Unsupported(f"the port needs work-groups of {{{THREADS}}}")',
        ]
        if any(each.dtype == "float64" for stage in self.stages for each in stage.nodes):
            needs += [
                "if not device.queue.device.double_fp_config:",
                '    raise km.Unsupported("the device has no float64")',
            ]
        if any(node.dtype == "float32" for stage in self.stages for node in stage.nodes):
            needs += [
                "if not device.queue.device.single_fp_config & cl.device_fp_config.DENORM:",
                '    raise km.Unsupported("the device flushes subnormal float32 numbers to zero")',
            ]
        needs += [
            "options = []",
            "if device.queue.device.single_fp_config"
            " & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:",
            '    options.append("-cl-fp32-correctly-rounded-divide-sqrt")',
        ]
        pragma = ["#pragma OPENCL FP_CONTRACT OFF  // NumPy rounds each product."]
        program = [
            *self.header("long"),
            "program = cl.Program(device.context, header + source).build(options)",
        ]
        build = _build(program, [f'"{each}": program.{each},' for each in self.kernel_names()])
        return [needs, _text("source", [pragma, *self.functions()]), build]

    def argument(self, slot: Formal, value: str) -> str:
        return f"{value}.data" if slot.is_array else super().argument(slot, value)

    def launch(self, name: str, blocks: str, given: str) -> str:
        items = THREADS if blocks == "1" else f"{THREADS} * {blocks}"
        return f'kernels["{name}"](device.queue, ({items},), ({THREADS},), {given})'


class CupyWriter(PortWriter):
    backend, language, allocation = "cupy", CudaC(), "cupy.empty(size, dtype)"
    download = "cupy.asnumpy({})"

    def imports(self) -> Lines:
        return ["import cupy"] if self.scratch_count() else []

    def definitions(self) -> list[Lines]:
        module = [
            "# CuPy's own kernel classes would flush subnormal numbers to zero.",
            'module = km.cupy_module(header + source, options=["--fmad=false"])',
        ]
        kernels = [f'"{name}": module.get_function("{name}"),' for name in self.kernel_names()]
        build = _build([*self.header(), _NO_FUSING, *module], kernels)
        return [_text("source", self.functions()), build]

    def launch(self, name: str, blocks: str, given: str) -> str:
        return f'kernels["{name}"](({blocks},), ({THREADS},), {as_tuple(given.split(", "))})'


class NumbaCudaWriter(PortWriter):
    backend, language, has_index = "numba-cuda", NumbaCudaPython(), False
    allocation, download = "cuda.device_array(size, dtype)", "{}.copy_to_host()"

    def imports(self) -> Lines:
        is_used = any("libdevice." in line for each in self.definitions() for line in each)
        return ["from numba import cuda", *["from numba.cuda import libdevice"] * is_used]

    def definitions(self) -> list[Lines]:
        return self.functions()

    def launch(self, name: str, blocks: str, given: str) -> str:
        return f"{name}[{blocks}, {THREADS}]({given})"


class NumbaCpuWriter(PortWriter):
    backend, language, has_index = "numba-cpu", NumbaPython(), False
    allocation, download = "np.empty(size, dtype)", "{}"

    def imports(self) -> Lines:
        return ["import numba"]

    def tuned(self) -> list[str]:
        return []

    def definitions(self) -> list[Lines]:
        own = (each for stage in self.stages for each in cpu_functions(NumbaPython(), stage))
        return [*routines(self.language, self.stages), *own]

    def scratch_count(self) -> int:
        return len(self.scratches)

    def launch(self, name: str, blocks: str, given: str) -> str:
        return f"{name}({given})"

    def argument(self, slot: Formal, value: str) -> str:
        # A parallel loop would take an array with no axes for a number.
        program = self.subject.program
        is_bare = any(a.name == value and not a.shape for a in (*program.inputs, *program.outputs))
        return f"{value}.reshape(1)" if is_bare else value

    def run(self, stage: KernelStage) -> Lines:
        first, *rest = stage.kernel_slots
        slots = [first._replace(name=stage.sweep.targets[0].name), *rest]
        return [self.launch(f"{stage.name}_kernel", "", self.arguments(stage, slots))]


WRITERS: tuple[type[PortWriter], ...] = (
    PycudaWriter,
    PyopenclWriter,
    CupyWriter,
    NumbaCudaWriter,
    NumbaCpuWriter,
)
