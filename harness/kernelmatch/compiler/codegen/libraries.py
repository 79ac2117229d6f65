"""What each library needs in order to compile a port's kernels and to launch them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from kernelmatch.compiler.codegen.c_language import CudaC, OpenclC
from kernelmatch.compiler.codegen.layout import Lines, as_tuple, dedented, indented, paragraphs
from kernelmatch.compiler.codegen.numba_language import NumbaCudaPython, NumbaPython, numpy_type
from kernelmatch.compiler.codegen.port_writer import PortWriter, substituted
from kernelmatch.compiler.codegen.subject import KernelWork, PortSubject
from kernelmatch.compiler.ir.values import INT64, names_in
from kernelmatch.compiler.kernels.cpu import CpuKernel
from kernelmatch.compiler.kernels.gpu import GpuKernel
from kernelmatch.compiler.kernels.loop_functions import CpuLoop, GpuLoop, LoopFunction
from kernelmatch.compiler.kernels.statements import Accumulate, Formal, KernelFunction

_NO_FUSING = "# Fused multiply-adds are off, since NumPy rounds each product."


class GpuPortWriter(PortWriter):
    """A port whose kernels are launched on a grid of blocks."""

    max_workers = 2**20
    launching: str
    """This defines `launch`, which takes a kernel, its blocks, its arrays and its numbers."""
    graph_support = ""
    """This defines `graphs`, if the library can have CUDA graphs."""

    def __init__(self, subject: PortSubject) -> None:
        super().__init__(subject)
        self._kernels = {
            own: GpuLoop(own) if isinstance(own, LoopFunction) else GpuKernel(own)
            for own in self.elements
        }
        self.scratch_count += sum(len(kernel.partials) for kernel in self._kernels.values())
        self.has_queue = bool(self.graph_support) and subject.repeats_launches

    def tuned(self) -> list[str]:
        if not self.elements:
            return []
        has_strip = any(kernel.has_strip for kernel in self._kernels.values())
        return ["threads", "strip"] if has_strip else ["threads"]

    def own_functions(self, element: KernelWork) -> list[KernelFunction]:
        return self._kernels[element].functions

    def definitions(self) -> list[Lines]:
        helpers = [dedented(self.launching.format(stream=self._stream))]
        if self.has_queue:
            target = ", device.stream_handle" if self.subject.is_standalone else ""
            helpers.append(dedented(self.graph_support.format(target=target)))
        return helpers

    @property
    def _stream(self) -> str:
        """Python for the stream of a launch, in a library that has no current one."""
        return "device.stream" if self.subject.is_standalone else "0"

    def preparation(self) -> Lines:
        return ["queue = graphs.queue()"] if self.has_queue else []

    def kernel_named(self, name: str) -> str:
        return name

    def index_type(self, element: KernelWork) -> str:
        """Return Python for the NumPy type of a kernel's indices."""
        return "np.int64"

    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines:
        kernel = self._kernels[element]
        lines = [f"{name} = {substituted(own, renamed)}" for name, own in kernel.grid.items()]
        partials = {own.name: self.subject.partials_name(own.name) for own in kernel.partials}
        for own in kernel.partials:
            assert own.dtype
            name = partials[own.name]
            lines.append(f'{name} = scratch("{name}", blocks, {numpy_type(own.dtype)})')

        def call(function: KernelFunction, blocks: str) -> str:
            arrays, numbers = list[str](), list[str]()
            for formal in function.formals:
                source = self.argument(formal, {**renamed, **partials})
                source = source if formal.dtype else f"{self.index_type(element)}({source})"
                (arrays if formal.is_array else numbers).append(source)
            arguments = self.kernel_named(function.name), blocks, *map(as_tuple, (arrays, numbers))
            return f"{'queue.' if self.has_queue else ''}launch({', '.join(arguments)})"

        first, *finish = kernel.functions
        if finish:
            return [*lines, call(first, "blocks"), "if blocks > 1:", f"    {call(finish[0], '1')}"]
        if self.subject.recording.is_runtime(names_in(" ".join(lines))):
            return [*lines, "if blocks:", f"    {call(first, 'blocks')}"]
        return [*lines, call(first, "blocks")]


class CPortWriter(GpuPortWriter):
    """A port whose kernels are in C, and are compiled for the narrowest index that will do."""

    language: CudaC

    @abstractmethod
    def compile(self, source: str) -> Lines:
        """Return the lines that compile the C that this Python gives."""

    @abstractmethod
    def get_function(self, name: str, types: list[str]) -> str:
        """Return Python that takes a kernel from what was compiled. An array's type is None."""

    def _is_wide(self, element: KernelWork) -> bool:
        return self.subject.index_limits[element] is None

    def index_type(self, element: KernelWork) -> str:
        return "np.int64" if self._is_wide(element) else "index"

    def language_of(self, element: KernelWork) -> CudaC:
        return self.language.with_wide_index() if self._is_wide(element) else self.language

    def kernel_named(self, name: str) -> str:
        return f'kernels["{name}"]'

    def preparation(self) -> Lines:
        limits = self.subject.index_limits.values()
        sizes = [*dict.fromkeys(size for own in limits for size in own or () if size.terms)]
        index = "np.int32"
        if sizes:
            largest = f"max({', '.join(map(str, sizes))})" if sizes[1:] else sizes[0]
            index += f" if {largest} < 2**30 else np.int64"
        return [f"index = {index}", "kernels = build(index)", *super().preparation()]

    def warm_up(self) -> Lines:
        return ["build(np.int32)"]

    def preamble(self) -> list[Lines]:
        return []

    def _getting_functions(self) -> Iterator[str]:
        for element in self.elements:
            for function in self.own_functions(element):
                types = [
                    "None"
                    if own.is_array
                    else numpy_type(own.dtype)
                    if own.dtype
                    else self.index_type(element)
                    for own in function.formals
                ]
                yield f'"{function.name}": {self.get_function(function.name, types)},'

    @property
    def _code_name(self) -> str:
        return f"{self.subject.stem}_code" if self.subject.is_standalone else "code"

    def kernel_source(self) -> list[Lines]:
        source = paragraphs(*self.preamble(), *self.rendered_functions())
        return [[f'{self._code_name} = """', *indented(source), '"""']]

    def definitions(self) -> list[Lines]:
        constants = ", ".join(f"{name} = {{{name}}}" for name in self.tuned())
        wide_index = self.language.type(INT64)
        build = [
            f"header = f\"typedef {{'int' if index is np.int32 else '{wide_index}'}} idx_t;\"",
            f'header += f"enum {{{{ {constants} }}}};"',
            *self.compile(f"header + {self._code_name}"),
            "return {",
            *indented(self._getting_functions()),
            "}",
        ]
        return [["@functools.cache", "def build(index):", *indented(build)], *super().definitions()]


class PycudaWriter(CPortWriter):
    """The port for PyCUDA."""

    backend, language, allocation = "pycuda", CudaC(), "gpuarray.empty(size, dtype)"
    to_device, to_host = "gpuarray.to_gpu({})", "{}.get()"
    number_copy = "driver.memcpy_dtoh(number, buffer.ptr)"
    synchronize = "driver.Context.synchronize()"
    launching = """
        def address_of(array):
            return array.ptr if array.size else 0  # PyCUDA gives an empty array no memory.

        def launch(kernel, blocks, arrays, numbers, stream=None):
            addresses = [address_of(array) for array in arrays]
            kernel.prepared_async_call((blocks, 1), (threads, 1, 1), stream, *addresses, *numbers)
    """
    graph_support = """
        stream = driver.Stream()
        graphs = km.CudaGraphs(launch, address_of, stream, stream.handle)
    """

    def imports(self, text: str) -> Lines:
        used = ", ".join(module for module in ("driver", "gpuarray") if f"{module}." in text)
        modules = [f"from pycuda import {used}"] if used else []
        return [*modules, *(["from pycuda.compiler import SourceModule"] if self.elements else [])]

    def compile(self, source: str) -> Lines:
        return [
            _NO_FUSING,
            "# nvcc would warn of unused variables, and of integers that are meant to wrap.",
            'options = ["--fmad=false", "--diag-suppress=68,177,550"]',
            f"module = SourceModule({source}, options=options)",
        ]

    def get_function(self, name: str, types: list[str]) -> str:
        codes = ", ".join('"P"' if own == "None" else own for own in types)
        return f'module.get_function("{name}").prepare([{codes}])'


class CupyWriter(CPortWriter):
    """The port for CuPy."""

    backend, language, allocation = "cupy", CudaC(), "cupy.empty(size, dtype)"
    to_device, to_host = "cupy.asarray({})", "cupy.asnumpy({})"
    synchronize = "cupy.cuda.get_current_stream().synchronize()"
    launching = """
        def launch(kernel, blocks, arrays, numbers, stream=None):
            kernel((blocks,), (threads,), arrays + numbers, stream=stream)
    """
    graph_support = """
        stream = cupy.cuda.Stream(non_blocking=True)
        graphs = km.CudaGraphs(launch, operator.attrgetter("data.ptr"), stream, stream.ptr{target})
    """

    def imports(self, text: str) -> Lines:
        return ["import cupy"] if "cupy." in text else []

    def compile(self, source: str) -> Lines:
        return [
            _NO_FUSING,
            "# CuPy's own kernel classes would flush subnormal numbers to zero.",
            f'module = km.cupy_module({source}, options=["--fmad=false"])',
        ]

    def get_function(self, name: str, types: list[str]) -> str:
        return f'module.get_function("{name}")'


class PyopenclWriter(CPortWriter):
    """The port for PyOpenCL."""

    backend, language = "pyopencl", OpenclC()
    allocation = "cl.array.empty(device.queue, size, dtype)"
    to_device, to_host = "cl.array.to_device(device.queue, {})", "{}.get()"
    number_copy = "cl.enqueue_copy(device.queue, number, buffer.data)"
    synchronize = "device.queue.finish()"
    launching = """
        def prepared(kernel, types):
            kernel.set_scalar_arg_dtypes(types)
            return kernel

        def launch(kernel, blocks, arrays, numbers):
            buffers = [array.data for array in arrays]
            kernel(device.queue, (blocks * threads,), (threads,), *buffers, *numbers)
    """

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

    def compile(self, source: str) -> Lines:
        return [f"program = cl.Program(device.context, {source}).build(options)"]

    def get_function(self, name: str, types: list[str]) -> str:
        return f"prepared(program.{name}, [{', '.join(types)}])"


class NumbaCudaWriter(GpuPortWriter):
    """The port for Numba CUDA."""

    backend = "numba-cuda"
    allocation, synchronize = "cuda.device_array(size, dtype)", "cuda.synchronize()"
    to_device, to_host = "cuda.to_device({})", "{}.copy_to_host()"
    launching = """
        def launch(kernel, blocks, arrays, numbers, stream={stream}):
            kernel[blocks, threads, stream](*arrays, *numbers)
    """
    graph_support = """
        stream = cuda.stream()
        graphs = km.CudaGraphs(
            launch,
            operator.attrgetter("device_ctypes_pointer.value"),
            stream,
            int(stream){target},
        )
    """

    def __init__(self, subject: PortSubject) -> None:
        super().__init__(subject)
        self.language = NumbaCudaPython(caches=subject.is_standalone)

    def imports(self, text: str) -> Lines:
        libdevice = ["from numba.cuda import libdevice"] if "libdevice." in text else []
        return ["from numba import cuda", *libdevice]

    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines:
        # An atomic operation takes one offset only in an array of one axis, as scratch arrays are.
        instructions = element.kernel.instructions if isinstance(element, LoopFunction) else []
        targets = (own.element.buffer for own in instructions if isinstance(own, Accumulate))
        flat = {own.name: f"{own.name}.ravel()" for own in targets if not own.is_scratch}
        return super().launch(element, {**renamed, **flat})


class NumbaCpuWriter(PortWriter):
    """The port for Numba on the CPU."""

    backend = "numba-cpu"
    allocation, to_device, to_host, synchronize = "np.empty(size, dtype)", "{}", "{}", ""
    max_workers = 256

    def __init__(self, subject: PortSubject) -> None:
        super().__init__(subject)
        self.language = NumbaPython(caches=subject.is_standalone)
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
