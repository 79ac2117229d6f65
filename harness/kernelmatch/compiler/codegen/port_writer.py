"""One library's port, as a function with `@km.implementation`. `libraries.py` has each kind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property

from kernelmatch.compiler.codegen import guards
from kernelmatch.compiler.codegen.host import HostWriter
from kernelmatch.compiler.codegen.language import Language
from kernelmatch.compiler.codegen.layout import (
    Lines,
    as_tuple,
    dedented,
    indented,
    paragraphs,
    quoted,
)
from kernelmatch.compiler.codegen.library_calls import opening_library
from kernelmatch.compiler.codegen.numba_language import numpy_type
from kernelmatch.compiler.codegen.subject import KernelWork, PortSubject
from kernelmatch.compiler.ir.statements import Assign, HostStep, all_statements
from kernelmatch.compiler.ir.values import names_in
from kernelmatch.compiler.kernels.element import ElementFunction, routines
from kernelmatch.compiler.kernels.gpu import TUNING_SPACE
from kernelmatch.compiler.kernels.statements import Formal, KernelFunction
from kernelmatch.compiler.scheduling.steps import buffers_in

MAX_WRITTEN_TABLE = 256
"""A larger constant array is not written out in the source."""

_HELPERS = {
    "scratch": """
        @functools.lru_cache(maxsize={count})
        def scratch(name, size, dtype):
            return {allocation}
    """,
    "room_for": """
        def room_for(size):
            # A size that changes from step to step must not need a new buffer each time.
            return 1 << max(int(size) - 1, 0).bit_length()
    """,
    "list_item": """
        @functools.lru_cache(maxsize=4096)
        def list_item(place, size, dtype):
            return {allocation}
    """,
    "download": """
        def download(buffer, shape):
            array = {downloaded}.reshape(-1)[: math.prod(shape)].reshape(shape)
            array.flags.writeable = False
            return array
    """,
    "read": """
        def read(buffer):
            number = np.empty(1, buffer.dtype)
            {number_copy}
            return number[0]
    """,
    "upload": """
        def upload(array, ndim, dtype):
            if (array.ndim, array.dtype) != (ndim, dtype):
                raise km.Unsupported(f"the port needs {{ndim}}-D {{dtype.__name__}} from NumPy")
            flat = array.flatten() if array.size else np.zeros(1, dtype)
            return {uploaded}
    """,
}


class PortWriter(ABC):
    """Writes the port of one subject for one library."""

    backend: str
    language: Language
    allocation: str
    """This makes a scratch array of `size` and `dtype`."""
    to_device: str
    """This uploads a flat NumPy array, which stands at `{}`."""
    to_host: str
    """This makes a NumPy array of a device array, once the kernels before it have finished."""
    number_copy = ""
    """This copies `buffer` to `number`, in a library where that is quicker than `to_host`."""
    synchronize: str
    max_workers: int
    """At most so many threads, or chunks on a CPU, share the iterations of a loop."""

    has_queue = False
    """Whether launches wait in `queue`, which must be flushed before anything needs their work."""

    def __init__(self, subject: PortSubject) -> None:
        self.subject = subject
        self.elements: list[KernelWork] = [*subject.elements.values(), *subject.copiers.values()]
        self.scratch_count = sum(b.is_scratch for b in buffers_in(subject.schedule.steps))
        if subject.is_standalone:  # Its device knows the caller's stream.
            self.allocation, self.number_copy = "device.empty((size,), dtype)", ""
            self.to_device, self.to_host = "device.upload({})", "device.download({})"

    @abstractmethod
    def imports(self, text: str) -> Lines:
        """Return the imports that the rest of the port needs."""

    @abstractmethod
    def own_functions(self, element: KernelWork) -> list[KernelFunction]:
        """Return the functions that call the element's function."""

    @abstractmethod
    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines: ...

    def tuned(self) -> list[str]:
        """Return the builder's arguments after the device."""
        return []

    def kernel_source(self) -> list[Lines]:
        """Return the kernels, which depend on the tuned values but not on the device."""
        return self.rendered_functions()

    def definitions(self) -> list[Lines]:
        """Return what compiles and launches the kernels."""
        return []

    def preparation(self) -> Lines:
        """Return what each call does between its guards and its first step."""
        return []

    def warm_up(self) -> Lines:
        return []

    def read(self, buffer: str) -> str:
        return f"read({buffer})" if self.number_copy else f"{self.to_host.format(buffer)}.flat[0]"

    def rendered_functions(self) -> list[Lines]:
        functions, rendered = [], list[Lines]()
        for element in self.elements:
            inner = [element.function] if isinstance(element, ElementFunction) else []
            functions += (own := [*inner, *self.own_functions(element)])
            rendered += map(self.language_of(element).function, own)
        called = map(self.language.function, routines(functions, self.language.fast_functions))
        return [*self.language.support(functions), *called, *rendered]

    def language_of(self, element: KernelWork) -> Language:
        return self.language

    def argument(self, formal: Formal, renamed: Mapping[str, str]) -> str:
        source = substituted(formal.source or formal.name, renamed)
        return (
            source
            if formal.is_array or not formal.dtype
            else f"{numpy_type(formal.dtype)}({source})"
        )

    @cached_property
    def _work(self) -> Lines:
        subject = self.subject
        work = [*(self.preparation() if self.elements else ()), *HostWriter(subject, self).lines()]
        statements = all_statements(subject.trace.program.body)
        can_raise = any(isinstance(statement, Assign | HostStep) for statement in statements)
        return guards.reporting_errors(subject, work) if can_raise else work

    @property
    def numbers_used(self) -> set[str]:
        returned = self.subject.trace.program.returned if self.subject.is_standalone else []
        return names_in("\n".join([*self._work, *returned]))

    def _helpers(self) -> list[Lines]:
        fields = {
            "count": self.scratch_count,
            "allocation": self.allocation,
            "downloaded": self.to_host.format("buffer"),
            "number_copy": self.number_copy,
            "uploaded": self.to_device.format("flat"),
        }
        used = (text for name, text in _HELPERS.items() if name in self.numbers_used)
        helpers = [dedented(text.format(**fields)) for text in used]
        if "raise_fault" in self.numbers_used:
            helpers.append(HostWriter(self.subject, self).fault_raiser())
        if "max_workers" in self.numbers_used:
            helpers.append([f"max_workers = {self.max_workers}"])
        return helpers

    def _tables(self) -> Lines:
        lines, used = [], buffers_in(self.subject.schedule.steps)
        for buffer, table in self.subject.schedule.tables.items():
            holder = "tables" if table.size <= MAX_WRITTEN_TABLE else "globals"
            flat = f'{self.subject.stem}_{holder}["{buffer.name}"].flatten()'
            lines += [f"{buffer.name} = {self.to_device.format(flat)}"] if buffer in used else []
        return lines

    def text(self, numbers: list[str]) -> Lines:
        """Write the port. `numbers` names what the guard function returns."""
        subject, arrays = (
            self.subject,
            guards.array_names(self.subject.trace, self.subject.schedule),
        )
        check = f"{subject.stem}_numbers({', '.join([*arrays, '**parameters'])})"
        head = [
            *self._kernel_head(arrays),
            f"    {as_tuple(numbers)} = {check}" if numbers else f"    {check}",
            *indented(guards.unpacking(subject.trace, subject.schedule)),
        ]
        kernels = self.kernel_source() if self.elements else []
        lines = paragraphs(
            opening_library(subject, self.backend), *kernels, self.builder_body(head)
        )
        return [
            *self._decorator(),
            f"def {self.builder_name}({', '.join(['device', *self.tuned()])}):",
            *indented(paragraphs(*self.imports_for(lines), lines)),
        ]

    @property
    def builder_name(self) -> str:
        return f"{self.subject.stem}_{self.backend.replace('-', '_')}"

    def builder_body(self, head: Lines, tail: Iterable[str] = ()) -> Lines:
        """Return what defines and returns `kernel`, whose work lies between these lines."""
        definitions, warm_up = (self.definitions(), self.warm_up()) if self.elements else ([], [])
        kernel = [*head, *indented([*self._work, *tail])]
        parts = *definitions, *self._helpers(), self._tables(), kernel
        return paragraphs(*parts, [*warm_up, "return kernel"])

    def imports_for(self, lines: Lines) -> tuple[Lines, Lines]:
        """Return the imports of other modules that these lines need, and those of the library."""
        statements = all_statements(self.subject.trace.program.body)
        modules = [f"import {s.module}" for s in statements if type(s) is HostStep and s.module]
        return sorted({*modules, *guards.standard_imports(lines)}), self.imports("\n".join(lines))

    def _kernel_head(self, arrays: list[str]) -> Lines:
        program = self.subject.trace.program
        if not program.handed_back:
            return [f"def kernel({', '.join([*arrays, '**parameters'])}):"]
        return [
            "def kernel(*arrays, **parameters):",
            "    # A result that turns out to be an updated input gets no array of its own.",
            f"    {as_tuple(['*out', *arrays])} = arrays",
            *(["    out = list(out[0]) if out else []"] if program.is_tuple else []),
        ]

    def _decorator(self) -> Lines:
        declared = f'{quoted(self.subject.operation)}, backend="{self.backend}", name="ported"'
        space = ", ".join(f'"{name}": {TUNING_SPACE[name]}' for name in self.tuned())
        if not space:
            return [f"@km.implementation({declared})"]
        return ["@km.implementation(", *indented([f"{declared},", f"tune={{{space}}},"]), ")"]


def substituted(source: str, renamed: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), source)
