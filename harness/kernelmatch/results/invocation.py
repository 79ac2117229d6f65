"""The arguments that made a workload, from which a verdict builds the command to run next.

These records are stored in run files, so their fields follow the rules in `records`.
"""

from dataclasses import dataclass, field
from typing import Literal

from kernelmatch.core.plain_functions import parse_function


@dataclass(frozen=True)
class Argument:
    """One argument of a command or a call, as text."""

    kind: Literal["text", "pattern", "literal", "variable"]
    """A pattern has one * for the shell to expand. A literal is Python source, such as 2.5.
    A variable names a Python object that cannot be written down, such as an array."""
    value: str


@dataclass(frozen=True)
class Invocation:
    """How the user asked for a workload."""

    stages: tuple[Argument, ...]
    """The operation or the function, or the stages of a chain."""
    inputs: tuple[Argument, ...] = ()
    settings: dict[str, Argument] = field(default_factory=dict)
    plugins: tuple[Argument, ...] = ()
    options: dict[str, Argument] = field(default_factory=dict)
    """The other options, under the keywords of `km.run`, such as device and sizes."""
    out: str = "results/"
    """A name to suggest for the results of `apply`, which was unused at the time of the run."""
    lacks_folders: bool = False
    """Whether the run file has dropped a folder from one of its paths."""
    kernels: str = "kernels"
    """A name to suggest for the module that `port` writes, which was also unused."""
    rivals: tuple[tuple[str, Argument], ...] = ()
    """Each rival, after the library whose arrays it takes. With "", a variable holds them all."""

    @property
    def arguments(self) -> list[Argument]:
        keywords = [*self.settings.values(), *self.options.values()]
        rivals = (rival for _, rival in self.rivals)
        return [*self.stages, *self.inputs, *self.plugins, *keywords, *rivals]

    @property
    def is_python(self) -> bool:
        """Whether only Python can pass these arguments."""
        has_variable = any(argument.kind == "variable" for argument in self.arguments)
        return has_variable or any(argument.kind == "literal" for argument in self.inputs)

    @property
    def is_function(self) -> bool:
        """Whether it runs a plain function that is not part of a chain."""
        first, *others = self.stages
        return not others and (first.kind == "variable" or parse_function(first.value) is not None)

    @property
    def is_on_arrays(self) -> bool:
        """Whether the user holds the inputs in memory, and so can run NumPy on them directly."""
        kinds = {argument.kind for argument in self.inputs}
        return bool(kinds) and kinds <= {"variable", "literal"}
