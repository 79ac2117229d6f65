"""What each library needs in order to compile a port's kernels and to launch them."""

from abc import abstractmethod
from collections.abc import Mapping

from kernelmatch.compiler.codegen.c_language import CudaC, OpenclC
from kernelmatch.compiler.codegen.layout import Lines, as_tuple, indented, paragraphs
from kernelmatch.compiler.codegen.numba_language import NumbaCudaPython, NumbaPython, numpy_type
from kernelmatch.compiler.codegen.port_writer import PortWriter, substituted
from kernelmatch.compiler.codegen.subject import KernelWork, PortSubject
from kernelmatch.compiler.ir.index import Index, size_of
from kernelmatch.compiler.ir.values import names_in
from kernelmatch.compiler.kernels.cpu import CpuKernel
from kernelmatch.compiler.kernels.gpu import GpuKernel
from kernelmatch.compiler.kernels.loop_functions import CpuLoop, GpuLoop, LoopFunction
from kernelmatch.compiler.kernels.statements import Formal, KernelFunction
from kernelmatch.compiler.scheduling.steps import buffers_in

_NO_FUSING = "# Fused multiply-adds are off, since NumPy rounds each product."


class GpuPortWriter(PortWriter):
    """A port whose kernels are launched on a grid of blocks."""

    max_workers = 2**18

    def __init__(self, subject: PortSubject) -> None:
        super().__init__(subject)
        self._kernels = {
            own: GpuLoop(own) if isinstance(own, LoopFunction) else GpuKernel(own)
            for own in self.elements
        }
        self.scratch_count += sum(len(kernel.partials) for kernel in self._kernels.values())

    @abstractmethod
    def call(self, name: str, blocks: str, arguments: list[str]) -> str: ...

    def tuned(self) -> list[str]:
        if not self.elements:
            return []
        has_strip = any(kernel.has_strip for kernel in self._kernels.values())
        return ["threads", "strip"] if has_strip else ["threads"]

    def own_functions(self, element: KernelWork) -> list[KernelFunction]:
        return [launch.function for launch in self._kernels[element].launches]

    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines:
        kernel = self._kernels[element]
        blocks = substituted(kernel.launches[0].blocks, renamed)
        lines = [*([f"lanes = {kernel.lanes}"] if kernel.lanes else []), f"blocks = {blocks}"]
        may_be_empty = self.subject.recording.is_runtime(names_in(blocks))
        partials = {own.name: self.subject.partials_name(own.name) for own in kernel.partials}
        for own in kernel.partials:
            assert own.dtype
            size, name = "max(blocks, 1)" if may_be_empty else "blocks", partials[own.name]
            lines.append(f'{name} = scratch("{name}", {size}, {numpy_type(own.dtype)})')
        first, *finish = (
            self.call(
                function.name,
                "1" if position else "blocks",
                [self.argument(formal, {**renamed, **partials}) for formal in function.formals],
            )
            for position, (function, _) in enumerate(kernel.launches)
        )
        return [*lines, *(["if blocks:", f"    {first}"] if may_be_empty else [first]), *finish]


class CPortWriter(GpuPortWriter):
    """A port whose kernels are in C, and are compiled for the narrowest index that will do."""

    wide_index = "long long"

    @abstractmethod
    def compile(self) -> Lines:
        """Return the lines that compile `header + code`."""

    def get_function(self, name: str) -> str:
        return f'module.get_function("{name}")'

    def _sizes(self) -> list[Index] | None:
        """Return the sizes that an index may reach, or None if the index must be wide."""
        schedule = self.subject.schedule
        shapes = [buffer.shape for buffer in buffers_in(schedule.steps)]
        shapes += [kernel.shape for kernel in schedule.kernels]
        sizes = [*dict.fromkeys(size_of(shape) for shape in shapes)]
        is_runtime = any(self.subject.recording.is_runtime(size.names) for size in sizes)
        is_runtime |= any(isinstance(own, LoopFunction) for own in self.elements)
        is_large = any(not size.terms and size.constant >= 2**30 for size in sizes)
        return None if is_runtime or is_large else [size for size in sizes if size.terms]

    def preparation(self) -> Lines:
        sizes = self._sizes()
        index = "np.int64" if sizes is None else "np.int32"
        if sizes:
            largest = f"max({', '.join(map(str, sizes))})" if sizes[1:] else sizes[0]
            index += f" if {largest} < 2**30 else np.int64"
        return [f"index = {index}", "kernels = build(index)"]

    def warm_up(self) -> Lines:
        return ["build(np.int64)" if self._sizes() is None else "build(np.int32)"]

    def argument(self, formal: Formal, renamed: Mapping[str, str]) -> str:
        source = super().argument(formal, renamed)
        return source if formal.dtype else f"index({source})"

    def preamble(self) -> list[Lines]:
        return []

    def definitions(self) -> list[Lines]:
        source = paragraphs(*self.preamble(), *self.rendered_functions())
        constants = ", ".join(f"{name} = {{{name}}}" for name in self.tuned())
        names = [function.name for own in self.elements for function in self.own_functions(own)]
        build = [
            f"header = f\"typedef {{'int' if index is np.int32 else '{self.wide_index}'}} idx_t;\"",
            f'header += f"enum {{{{ {constants} }}}};"',
            *self.compile(),
            "return {",
            *(f'    "{name}": {self.get_function(name)},' for name in names),
            "}",
        ]
        code = ['code = """', *indented(source), '"""']
        return [code, ["@functools.cache", "def build(index):", *indented(build)]]


class PycudaWriter(CPortWriter):
    """The port for PyCUDA."""

    backend, language, allocation = "pycuda", CudaC(), "gpuarray.empty(size, dtype)"
    to_device, to_host = "gpuarray.to_gpu({})", "{}.get()"
    synchronize = "driver.Context.synchronize()"

    def imports(self, text: str) -> Lines:
        used = ", ".join(module for module in ("driver", "gpuarray") if f"{module}." in text)
        modules = [f"from pycuda import {used}"] if used else []
        return [*modules, *(["from pycuda.compiler import SourceModule"] if self.elements else [])]

    def compile(self) -> Lines:
        return [
            _NO_FUSING,
            "# nvcc would warn of unused variables, and of integers that are meant to wrap.",
            'options = ["--fmad=false", "--diag-suppress=68,177,550"]',
            "module = SourceModule(header + code, options=options)",
        ]

    def call(self, name: str, blocks: str, arguments: list[str]) -> str:
        return (
            f'kernels["{name}"]({", ".join(arguments)}, block=(threads, 1, 1), grid=({blocks}, 1))'
        )


class CupyWriter(CPortWriter):
    """The port for CuPy."""

    backend, language, allocation = "cupy", CudaC(), "cupy.empty(size, dtype)"
    to_device, to_host = "cupy.asarray({})", "cupy.asnumpy({})"
    synchronize = "cupy.cuda.get_current_stream().synchronize()"

    def imports(self, text: str) -> Lines:
        return ["import cupy"] if "cupy." in text else []

    def compile(self) -> Lines:
        return [
            _NO_FUSING,
            "# CuPy's own kernel classes would flush subnormal numbers to zero.",
            'module = km.cupy_module(header + code, options=["--fmad=false"])',
        ]

    def call(self, name: str, blocks: str, arguments: list[str]) -> str:
        return f'kernels["{name}"](({blocks},), (threads,), {as_tuple(arguments)})'


class PyopenclWriter(CPortWriter):
    """The port for PyOpenCL."""

    backend, language, wide_index = "pyopencl", OpenclC(), "long"
    allocation = "cl.array.empty(device.queue, size, dtype)"
    to_device, to_host = "cl.array.to_device(device.queue, {})", "{}.get()"
    synchronize = "device.queue.finish()"

    def imports(self, text: str) -> Lines:
        return ["import pyopencl as cl", *(["import pyopencl.array"] if "cl.array" in text else [])]

    def preamble(self) -> list[Lines]:
        return [["#pragma OPENCL FP_CONTRACT OFF  // NumPy rounds each product."]]

    def definitions(self) -> list[Lines]:
        dtypes = {node.dtype.name for own in self.elements for node in own.kernel.nodes}
        needs = [
            "if device.max_threads_per_block < threads:",
            '    raise km.Unsupported(f"the port needs work-groups of {threads}")',
        ]
        if "float64" in dtypes:
            needs += [
                "if not device.queue.device.double_fp_config:",
                '    raise km.Unsupported("the device has no float64")',
            ]
        if "float32" in dtypes:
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
        return [needs, *super().definitions()]

    def compile(self) -> Lines:
        return ["program = cl.Program(device.context, header + code).build(options)"]

    def get_function(self, name: str) -> str:
        return f"program.{name}"

    def argument(self, formal: Formal, renamed: Mapping[str, str]) -> str:
        source = super().argument(formal, renamed)
        return f"{source}.data" if formal.is_array else source

    def call(self, name: str, blocks: str, arguments: list[str]) -> str:
        items = "threads" if blocks == "1" else f"threads * {blocks}"
        return f'kernels["{name}"](device.queue, ({items},), (threads,), {", ".join(arguments)})'


class NumbaCudaWriter(GpuPortWriter):
    """The port for Numba CUDA."""

    backend, language = "numba-cuda", NumbaCudaPython()
    allocation, synchronize = "cuda.device_array(size, dtype)", "cuda.synchronize()"
    to_device, to_host = "cuda.to_device({})", "{}.copy_to_host()"

    def imports(self, text: str) -> Lines:
        libdevice = ["from numba.cuda import libdevice"] if "libdevice." in text else []
        return ["from numba import cuda", *libdevice]

    def call(self, name: str, blocks: str, arguments: list[str]) -> str:
        return f"{name}[{blocks}, threads]({', '.join(arguments)})"


class NumbaCpuWriter(PortWriter):
    """The port for Numba on the CPU."""

    backend, language = "numba-cpu", NumbaPython()
    allocation, to_device, to_host, synchronize = "np.empty(size, dtype)", "{}", "{}", ""
    max_workers = 256

    def __init__(self, subject: PortSubject) -> None:
        super().__init__(subject)
        self._kernels = {
            own: CpuLoop(own) if isinstance(own, LoopFunction) else CpuKernel(own)
            for own in self.elements
        }

    def imports(self, text: str) -> Lines:
        return ["import numba"]

    def own_functions(self, element: KernelWork) -> list[KernelFunction]:
        return self._kernels[element].functions

    def argument(self, formal: Formal, renamed: Mapping[str, str]) -> str:
        # A parallel loop would take an array with no axes for a number.
        source, schedule = super().argument(formal, renamed), self.subject.schedule
        is_bare = any(
            b.name == source and not b.shape for b in (*schedule.inputs, *schedule.outputs)
        )
        return f"{source}.reshape(1)" if is_bare else source

    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines:
        function = self.own_functions(element)[-1]
        arguments = (self.argument(formal, renamed) for formal in function.formals)
        return [f"{function.name}({', '.join(arguments)})"]


WRITERS: tuple[type[PortWriter], ...] = (
    PycudaWriter,
    PyopenclWriter,
    CupyWriter,
    NumbaCudaWriter,
    NumbaCpuWriter,
)
