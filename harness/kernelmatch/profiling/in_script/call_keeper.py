"""Keeps a copy of one call of each function, within limits on memory and on time.

Which functions are costly is known only later, and a function may change its arguments. So arrays
are copied as a call begins while time allows, and otherwise as it ends, if they look unchanged.
"""

import dis
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice, pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kernelmatch.core.units import format_bytes
from kernelmatch.profiling.in_script.array_copies import copy_or_share, sample_of
from kernelmatch.profiling.in_script.call_pickler import (
    PickledCall,
    TooLargeError,
    argument_names,
    pickle_call,
)
from kernelmatch.profiling.in_script.script_clock import ScriptClock
from kernelmatch.profiling.records import MIN_SHARE, ProfiledFunction

_TIME_SHARE, _EXTRA_SECONDS = 0.08, 0.05
"""Copying may take this share of the script's time so far, and these seconds more."""
_EXTRA_SECONDS_FOR_LOOPS = 1.0
"""A function with a loop is likely to run long and to work in place, so it cannot wait."""
_COPY_BYTES_PER_SECOND = 2e9
_QUICK_CALLS, _QUICK_SECONDS, _QUICK_STRIDE = 100, 200e-6, 64
"""After so many calls that are so quick, only one call in so many is looked at."""
_MANY_MORE_STEPS = 4
_MAX_ITEMS_SIZED = 32


@dataclass(eq=False)
class _SizeClass:
    """A function's calls whose arrays have the same size, within a factor of two."""

    calls: int = 0
    seconds: float = 0.0
    largest_integer: int = 0
    """The largest argument of any call that was pickled. It may count steps."""
    kept: PickledCall | None = None
    kept_seconds: float = 0.0


@dataclass(eq=False)
class SizedCall:
    """What the keeper remembers of a call until it returns."""

    size_class: _SizeClass
    pickled: PickledCall | None = None
    samples: list[bytes] | None = None
    """If its arrays have not been copied yet, these show whether the call has changed them."""


@dataclass(eq=False)
class _FunctionCalls:
    """What the keeper knows of one function."""

    has_loop: bool
    by_size: dict[int, _SizeClass] = field(default_factory=dict)
    latest: _SizeClass = field(default_factory=_SizeClass)
    why_not_kept: str = "it takes little longer than copying its arguments would"


class CallKeeper:
    """Decides which calls to copy, and saves the one that is most typical of each function."""

    def __init__(
        self, folder: Path, memory_limit: int, clock: ScriptClock, user_files: Collection[str]
    ) -> None:
        self._folder, self._limit, self._clock = folder, memory_limit, clock
        self._user_files, self._numbers = user_files, count()
        self._calls: dict[ProfiledFunction, _FunctionCalls] = {}
        self._in_progress: list[SizedCall] = []

    def on_call(self, function: ProfiledFunction, frame: FrameType) -> SizedCall:
        if function not in self._calls:
            self._add_function(function, frame.f_code)
        calls, number = self._calls[function], function.calls
        is_quick = number > _QUICK_CALLS and function.seconds < number * _QUICK_SECONDS
        if function.obstacle or function.side_effect or (is_quick and number % _QUICK_STRIDE):
            return SizedCall(calls.latest)
        values = [frame.f_locals[name] for name in argument_names(frame.f_code)]
        size = calls.by_size.setdefault(_array_bytes(values).bit_length(), _SizeClass())
        calls.latest, call = size, SizedCall(size)
        size.calls += 1
        integer = max((abs(value) for value in values if type(value) is int), default=0)
        # Failed attempts are repeated ever more rarely, since each takes time.
        is_due = size.kept is None and size.calls.bit_count() == 1
        if is_due or integer > _MANY_MORE_STEPS * size.largest_integer:
            size.largest_integer = max(integer, size.largest_integer)
            with self._clock.paused():
                self._pickle(function, frame, call)
        return call

    def on_return(self, function: ProfiledFunction, call: SizedCall, seconds: float) -> None:
        size = call.size_class
        size.seconds += seconds
        if call.pickled is None:
            return
        is_better = size.kept is None or seconds > 2 * size.kept_seconds
        if is_better and not (function.obstacle or function.side_effect):
            if call.samples is not None and self._has_time(function, call.pickled, _EXTRA_SECONDS):
                with self._clock.paused():
                    self._copy_if_unchanged(function, call)
            if call.samples is None:
                size.kept, size.kept_seconds = call.pickled, seconds
        self._in_progress.remove(call)

    def save(self, script_seconds: float) -> None:
        """Write the kept calls of the costly functions, and note the others' obstacles."""
        for function, calls in self._calls.items():
            is_costly = function.seconds >= MIN_SHARE * script_seconds
            if function.obstacle or function.side_effect or not is_costly:
                continue
            kept = {bits: size for bits, size in calls.by_size.items() if size.kept}
            if not kept:
                function.obstacle = calls.why_not_kept
                continue
            bits, size = max(kept.items(), key=lambda item: item[1].seconds)
            similar = (own for other, own in calls.by_size.items() if abs(other - bits) <= 1)
            function.similar_seconds = sum(own.seconds for own in similar)
            function.kept_call_seconds = size.kept_seconds
            try:
                function.kept_call = self._write(function, size)
            except OSError as error:
                function.obstacle = f"its arguments could not be saved ({error.strerror})"

    def _write(self, function: ProfiledFunction, size: _SizeClass) -> str:
        assert size.kept
        for file, array in size.kept.arrays.items():
            sys.modules["numpy"].save(file, array)
        path = self._folder / f"call-{function.index}.pickle"
        path.write_bytes(size.kept.pickled)
        return str(path)

    def _add_function(self, function: ProfiledFunction, code: CodeType) -> None:
        with self._clock.paused():
            steps = list(dis.get_instructions(code))
        self._calls[function] = _FunctionCalls(any("JUMP_BACKWARD" in op.opname for op in steps))
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            function.obstacle = "it takes *args or **kwargs"
        elif code.co_name == "__init__":
            function.obstacle = "it is a constructor"
        elif not (argument_names(code) or _returns_a_value(steps)):
            function.obstacle = "it has no arguments and no result"
        function.needs_splitting = bool(function.obstacle)

    def _pickle(self, function: ProfiledFunction, frame: FrameType, call: SizedCall) -> None:
        calls, stem = self._calls[function], str(self._folder / str(next(self._numbers)))
        if not self._has_time(function, None, _EXTRA_SECONDS_FOR_LOOPS):
            calls.why_not_kept = "copying its arguments would have slowed the script too much"
            return
        try:
            pickled = pickle_call(frame, stem, self._limit, self._user_files)
        except TooLargeError:
            calls.why_not_kept = self._too_large
            return
        except Exception as error:  # It comes from the user's objects, and must not reach them.
            function.obstacle = f"its arguments or globals cannot be copied ({error})"
            function.needs_splitting = True
            return
        call.pickled, call.samples = pickled, [*map(sample_of, pickled.arrays.values())]
        self._in_progress.append(call)
        extra = _EXTRA_SECONDS_FOR_LOOPS if calls.has_loop else _EXTRA_SECONDS
        if not pickled.arrays or self._has_time(function, pickled, extra):
            self._copy(function, call)

    def _has_time(self, function: ProfiledFunction, call: PickledCall | None, extra: float) -> bool:
        """A function that has proved costly earns its own copy, whatever the others have spent."""
        needed = call.array_bytes / _COPY_BYTES_PER_SECOND if call else 0.0
        is_costly = function.seconds >= MIN_SHARE * self._clock.now()
        if is_costly and needed <= _TIME_SHARE * function.seconds:
            return True
        return self._clock.paused_seconds + needed <= _TIME_SHARE * self._clock.now() + extra

    def _copy_if_unchanged(self, function: ProfiledFunction, call: SizedCall) -> None:
        assert call.pickled
        if call.samples == [*map(sample_of, call.pickled.arrays.values())]:
            self._copy(function, call)
        else:
            why = "it changed its arrays before there was time to copy them"
            self._calls[function].why_not_kept = why

    def _copy(self, function: ProfiledFunction, call: SizedCall) -> None:
        assert call.pickled
        pickled, arrays = call.pickled
        self._drop_useless(self._limit - len(pickled) - call.pickled.array_bytes)
        held = list(self._held_calls())
        room = self._limit - len(pickled) - _bytes_of(held)
        copies = copy_or_share(arrays, [a for own in held for a in own.arrays.values()], room)
        if copies is None:
            self._calls[function].why_not_kept = self._too_large
        else:
            call.pickled, call.samples = PickledCall(pickled, copies), None

    def _drop_useless(self, target_bytes: int) -> None:
        """Free the calls of functions that are ruled out, and if need be of the cheap ones."""
        for function in sorted(self._calls, key=lambda function: function.seconds):
            is_cheap = function.seconds < MIN_SHARE * self._clock.now()
            is_ruled_out = function.obstacle or function.side_effect
            sizes = [size for size in self._calls[function].by_size.values() if size.kept]
            if sizes and (is_ruled_out or (is_cheap and self._holds_over(target_bytes))):
                self._calls[function].why_not_kept = self._too_large
                for size in sizes:
                    size.kept = None

    def _holds_over(self, nbytes: int) -> bool:
        return _bytes_of(self._held_calls()) > nbytes

    def _held_calls(self) -> Iterator[PickledCall]:
        for calls in self._calls.values():
            yield from (size.kept for size in calls.by_size.values() if size.kept)
        yield from (own.pickled for own in self._in_progress if own.pickled and own.samples is None)

    @property
    def _too_large(self) -> str:
        return f"its arguments did not fit in {format_bytes(self._limit)}; raise --memory"


def _bytes_of(calls: Iterable[PickledCall]) -> int:
    """An array that several calls share counts once."""
    sizes = {}
    for call in calls:
        sizes[id(call.pickled)] = len(call.pickled)
        sizes |= {id(array): array.nbytes for array in call.arrays.values()}
    return sum(sizes.values())


def _array_bytes(values: Iterable[Any], depth: int = 2) -> int:
    """Estimate the arrays' size, without calling any code of the user's."""
    array_type = getattr(sys.modules.get("numpy"), "ndarray", ())
    total = 0
    for value in islice(values, _MAX_ITEMS_SIZED):
        kind = type(value)
        if issubclass(kind, array_type):
            total += value.nbytes
        elif depth and kind in (tuple, list, dict):
            total += _array_bytes(value.values() if kind is dict else value, depth - 1)
        elif depth and kind.__dictoffset__ and not issubclass(kind, type):
            attributes = object.__getattribute__(value, "__dict__")
            total += _array_bytes(attributes.values(), depth - 1)
    return total


def _returns_a_value(steps: list[dis.Instruction]) -> bool:
    def is_constant(op: dis.Instruction) -> bool:
        return op.opname.startswith(("LOAD_CONST", "LOAD_SMALL_INT"))

    return any(
        op.opname == "RETURN_VALUE" and not is_constant(last) for last, op in pairwise(steps)
    )
