"""The memory that an array shares with its views, and with any array that it may be."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

from kernelmatch.compiler.ir.statements import Branch, Phi
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING

OVERLAP = "overlap"
"""This links two arrays that may share some memory, in a way that the trace does not follow."""


class UnstableRefusal(Refusal):
    """Stops a trace at a variable whose type changes in a loop, which peeling the loop may mend."""


class Unusable:
    """Stands for something that the trace has lost track of, and refuses to be used."""

    def __init__(
        self,
        what: str,
        rewrite: str,
        loop: tuple[Hashable, bool] | None = None,
        branch_line: int = 0,
    ) -> None:
        self._what, self._rewrite, self._loop, self._branch_line = what, rewrite, loop, branch_line

    def refuse(self) -> NoReturn:
        if self._loop:
            RECORDING.get().failed_loops.append(self._loop)
        RECORDING.get().failed_branch = self._branch_line
        raise UnstableRefusal(self._what, self._rewrite)

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()

    __hash__ = object.__hash__


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHERS = "eq lt le gt ge neg abs bool index len iter getitem setitem call array"
for _name in _BINARY.split():
    setattr(Unusable, f"__r{_name}__", lambda self, other: self.refuse())
for _name in f"{_BINARY} {_OTHERS}".split():
    setattr(Unusable, f"__{_name}__", lambda self, *args, **kwargs: self.refuse())


class Memory(NamedTuple):
    """The state of an array's memory at one point of the trace."""

    value: Value | Unusable
    links: Mapping["Contents", Any] = {}
    """For each other memory that this may be, the condition under which it is, or OVERLAP."""
    is_set: Any = True
    """The condition under which the code that made the array has run."""


class Contents:
    """An array's memory, which writes replace with a new value."""

    def __init__(self, value: Value, read_only_reason: str = "") -> None:
        self.shape, self.dtype = value.shape, value.dtype
        self.memory, self.read_only_reason = Memory(value), read_only_reason
        self.reads = 0
        self.before_write: tuple[Value, str, Value] | None = None
        """If the value came from a write through a link: it, the condition and the old value."""
        RECORDING.get().all_contents[self] = None

    def read(self) -> Value:
        value, _, is_set = self.memory
        self.reads += 1
        if isinstance(value, Unusable):
            value.refuse()
        if isinstance(is_set, HostNumber):
            RECORDING.get().require_that(is_set.source)
        return value

    def write(self, value: Value) -> None:
        if self.read_only_reason:
            raise Refusal(f"writing to {self.read_only_reason}", "write to a copy")
        self.memory = self.memory._replace(value=value)
        for other, condition in self.memory.links.items():
            other._write_if(condition, value)

    def _write_if(self, condition: Any, value: Value) -> None:
        old = self.memory.value
        if condition is not OVERLAP:  # A guard may be all that makes their lengths equal.
            value = build.broadcast_to(value, self.shape)
        if condition is True:
            self.memory = self.memory._replace(value=value)
        elif condition is OVERLAP:
            what = "reading an array after a write to another that may share its memory"
            self.memory = self.memory._replace(value=Unusable(what, "make one of them a copy"))
        elif isinstance(old, Value):
            if self.before_write and self.before_write[:2] == (old, condition.source):
                old = self.before_write[2]
            merged = build.stored(Op.RESULT, self.shape, self.dtype, old.name, value)
            RECORDING.get().emit(Branch(condition.source, [], [], [Phi(merged, value, old)]))
            self.memory = self.memory._replace(value=merged)
            self.before_write = merged, condition.source, old

    def catch_up(self) -> None:
        """Take the value of whichever linked array this is, after writes that passed it by."""
        for other, condition in self.memory.links.items():
            if condition is not OVERLAP and isinstance(other.memory.value, Value):
                self._write_if(condition, other.memory.value)

    def link(self, other: "Contents", condition: Any) -> None:
        for one, second in (self, other), (other, self):
            one.memory = one.memory._replace(links={**one.memory.links, second: condition})

    def may_overlap(self, other: "Contents") -> None:
        """Note that this may be a view of the other, so that a write to either spoils the other."""
        for related in (other, *other.memory.links):
            self.link(related, OVERLAP)
