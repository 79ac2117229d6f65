"""The arguments that made a workload, from which a verdict spells the command to run next."""

from dataclasses import dataclass, field
from typing import Literal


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

    @property
    def arguments(self) -> list[Argument]:
        named = [*self.settings.values(), *self.options.values()]
        return [*self.stages, *self.inputs, *self.plugins, *named]
