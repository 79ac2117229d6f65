"""The arguments that made a workload, from which a verdict spells the command to run next."""

from dataclasses import dataclass, field
from typing import Literal

from kernelmatch.core.plain_functions import parse_function


@dataclass(frozen=True)
class Argument:
    kind: Literal["text", "pattern", "literal", "variable"]
    """A pattern has one * for the shell to expand. A literal is Python source, such as 2.5.
    A variable names a Python object that cannot be written down, such as an array."""
    value: str


@dataclass(frozen=True)
class Invocation:
    stages: tuple[Argument, ...]
    """The operation or the function, or the stages of a chain."""
    inputs: tuple[Argument, ...] = ()
    settings: dict[str, Argument] = field(default_factory=dict)
    plugins: tuple[Argument, ...] = ()
    options: dict[str, Argument] = field(default_factory=dict)
    """By the keywords of `km.run`, such as device and sizes."""
    out: str = "results/"
    """A name for the results of `apply`, which was free at the time of the run."""
    lacks_folders: bool = False
    """Whether the run file has dropped a folder from one of its paths."""
    kernels: str = "kernels"
    """A name for the plug-in that `new` writes, which was free too."""

    @property
    def arguments(self) -> list[Argument]:
        named = [*self.settings.values(), *self.options.values()]
        return [*self.stages, *self.inputs, *self.plugins, *named]

    @property
    def is_python(self) -> bool:
        """Whether only Python can pass these arguments."""
        has_variable = any(argument.kind == "variable" for argument in self.arguments)
        return has_variable or any(argument.kind == "literal" for argument in self.inputs)

    @property
    def is_function(self) -> bool:
        """Whether it is a plain function, and in no chain."""
        first, *others = self.stages
        return not others and (first.kind == "variable" or parse_function(first.value) is not None)

    @property
    def is_on_arrays(self) -> bool:
        """Whether the user holds the inputs in memory, and so can run NumPy on them directly."""
        return bool(self.inputs) and all(i.kind in ("variable", "literal") for i in self.inputs)
