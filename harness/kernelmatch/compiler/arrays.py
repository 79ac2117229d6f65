"""The array that a function is handed while it is traced."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.fields import Values, combined, uniform
from kernelmatch.compiler.graph import BOOL, Dtype, Storage, Sweep, index_of, select
from kernelmatch.compiler.host import HostNumber, example_of, source_of
from kernelmatch.compiler.linear import ONE, Lengths
from kernelmatch.compiler.record import RECORDING
from kernelmatch.compiler.refusal import Refusal, users_frame
from kernelmatch.compiler.views import Window, require_fit

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""By NumPy's function, and under `np.ufunc` for every ufunc. `functions.py` fills it."""
_METHODS = ("sum", "mean", "min", "max", "any", "all", "var", "std", "clip", "round")


@dataclass(eq=False)
class Contents:
    """What an array shares with its views."""

    values: Values


class TracedArray:
    """With `chosen_by`, it is `x[mask]`: kept at the mask's shape, and meaningful where it is set.

    `is_number` marks what NumPy would make a scalar, and `is_weak` a Python number.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        values: Values | Contents,
        window: Window | None = None,
        chosen_by: Values | None = None,
        is_number: bool = False,
    ) -> None:
        self.contents = values if isinstance(values, Contents) else Contents(values)
        self.window = window or Window.whole(self.contents.values.shape)
        self.chosen_by, self.is_number, self.is_weak = chosen_by, is_number, False
        self.label = ""

    def read(self) -> Values:
        values = self.contents.values.seen_through(self.window)
        values.name = values.name or self.label
        return values

    def write(self, new: Values) -> None:
        self.contents.values = self.contents.values.overwritten(self.window, new)

    @property
    def lengths(self) -> Lengths:
        if self.chosen_by:
            raise Refusal("an array whose length depends on a mask")
        return self.window.shape

    @property
    def dtype(self) -> Dtype:
        return self.contents.values.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        for length in self.lengths:
            # A kernel takes a negative length as an empty one, which arithmetic on it would not.
            RECORDING.get().require(length)
        return tuple(map(HostNumber.of_length, self.lengths))

    @property
    def ndim(self) -> int:
        return len(self.lengths)

    @property
    def size(self) -> Any:
        return math.prod(self.shape[1:], start=self.shape[0]) if self.ndim else 1

    @property
    def T(self) -> "TracedArray":
        return TracedArray(self.contents, self.window.transposed([*range(self.ndim)][::-1]))

    def astype(self, dtype: Any, *, copy: bool = True) -> "TracedArray":
        note_names()
        _refuse_error_handling()
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        return TracedArray(self.read().cast(np.dtype(dtype)), None, self.chosen_by, self.is_number)

    def copy(self, order: str = "C") -> "TracedArray":
        return self.astype(self.dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, key: Any) -> "TracedArray":
        note_names()
        if isinstance(key, TracedArray):
            if key.ndim != self.ndim:
                raise Refusal("reading through an array of another shape")
            return TracedArray(self.read(), chosen_by=self._mask(key))
        items = self._items(key)
        view = TracedArray(self.contents, self.window.indexed(items))
        if view.ndim or any(each is ... for each in items):
            return view
        return TracedArray(view.read(), is_number=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        note_names()
        new = values_of(value, self.dtype)
        _check_assignment(value, self.dtype, is_masked=isinstance(key, TracedArray))
        if not isinstance(key, TracedArray):
            require_choice(None, value)
            TracedArray(self.contents, self.window.indexed(self._items(key))).write(new)
            return
        mask = self._mask(key)
        require_choice(mask, value)
        self.write(combined(select, self.dtype, mask, new, self.read()))

    def _items(self, key: Any) -> tuple[Any, ...]:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(each, TracedArray | np.ndarray | list | tuple | bool) for each in items):
            raise Refusal("indexing with an array")
        require_choice(None, self)
        return items

    def _mask(self, key: "TracedArray") -> Values:
        if key.dtype != BOOL or not 0 < key.ndim <= self.ndim:
            raise Refusal("indexing with an array")
        for one, other in zip(key.lengths, self.lengths, strict=False):
            RECORDING.get().equate(one, other)
        return key[(..., *[None] * (self.ndim - key.ndim))].read()

    def __len__(self) -> int:
        return RECORDING.get().fix_length(self.lengths[0])

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self[place] for place in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **named: Any) -> Any:
        note_names()
        _refuse_error_handling()
        return HANDLERS[np.ufunc](ufunc, method, *given, **named)

    def __array_function__(self, function: Any, types: Any, given: Any, named: Any) -> Any:
        note_names()
        _refuse_error_handling()
        name = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
        if function not in HANDLERS:
            raise Refusal(name)
        return HANDLERS[function](*given, **named)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if name.startswith("__") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise Refusal(f"ndarray.{name}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise Refusal("handing an array to code that cannot be traced")

    def __bool__(self) -> NoReturn:
        raise Refusal("a branch on an array's values")

    def __index__(self) -> NoReturn:
        raise Refusal("a Python number made from an array's values")

    __float__ = __int__ = __index__

    def __pow__(self, exponent: Any) -> Any:
        is_two = self.dtype == BOOL and type(example_of(exponent)) is int and exponent == 2
        if is_two and not self.is_number:  # NumPy squares, which gives another dtype.
            return np.square(self)
        return _operate(np.power, self, exponent)


def _refuse_error_handling() -> None:
    if {"raise", "call"} & set(np.geterr().values()):
        raise Refusal("an np.errstate that raises or calls")


def note_names() -> None:
    """Give values the names of the variables that hold them."""
    frame = users_frame()
    for name, value in frame.f_locals.items() if frame else ():
        if isinstance(value, TracedArray):
            value.label = value.label or name
        elif isinstance(value, HostNumber) and not value.source.isidentifier():
            value.name = value.name or name


def values_of(operand: Any, dtype: Dtype) -> Values:
    if isinstance(operand, TracedArray):
        return operand.read().cast(dtype)
    return uniform(operand, dtype)


def check_on_host(template: str, *numbers: Any) -> None:
    """Have each call run Python that raises where the function does. It has `{}` for each number.

    Kernels cannot raise, so a number that comes from an array is downloaded first.
    """
    recording = RECORDING.get()
    if not any(isinstance(number, TracedArray) for number in numbers):
        if any(isinstance(number, HostNumber) for number in numbers):
            recording.fallible[template.format(*map(source_of, numbers))] = None
        return
    sweep, sources = Sweep((), [], []), []
    for number in numbers:
        if not isinstance(number, TracedArray | HostNumber):
            sources.append(source_of(number))
            continue
        values = values_of(number, getattr(example_of(number), "dtype", np.dtype(float)))
        sweep.targets.append(Storage("checked", (), values.dtype, is_scratch=True))
        sweep.values.append(values.at(()))
        sources.append("float({})" if _is_weak(number) else "{}")
    sweep.check = template.format(*sources)
    recording.sweeps.append(sweep)


def _check_assignment(value: Any, dtype: Dtype, is_masked: bool) -> None:
    """NumPy refuses to store a number that an integer cannot hold, though it wraps an array's."""
    is_number = value.is_number if isinstance(value, TracedArray) else isinstance(value, HostNumber)
    if not is_number or dtype.kind not in "iu":
        return
    if _is_weak(value) or not (
        is_masked or np.can_cast(getattr(example_of(value), "dtype", BOOL), dtype)
    ):
        check_on_host(f"np.zeros(1, np.{dtype.name}).fill({{}})", value)


def _is_weak(operand: Any) -> bool:
    if isinstance(operand, TracedArray):
        return operand.is_weak
    return type(example_of(operand)) in (int, float)


def require_choice(mask: Values | None, *operands: Any) -> None:
    """That each operand is a number, or was chosen by this mask."""
    for each in operands:
        if not isinstance(each, TracedArray) or (mask is None and each.chosen_by is None):
            continue
        own = each.chosen_by
        if own is None and all(length == ONE for length in each.lengths) and each.ndim < 2:
            continue
        if not (own and mask and own.shape == mask.shape):
            raise Refusal("an array whose length depends on a mask")
        if own.at(index_of(own.shape)) is not mask.at(index_of(own.shape)):
            raise Refusal("mixing the elements chosen by two masks")


def result(values: Values, *operands: Any, is_number: bool = True) -> TracedArray:
    """Of an element-wise function."""
    masks = (each.chosen_by for each in operands if isinstance(each, TracedArray))
    mask = next(filter(None, masks), None)
    require_choice(mask, *operands)
    return TracedArray(values, None, mask, is_number and not values.shape)


def deliver(made: TracedArray, out: Any) -> TracedArray:
    """Into `out=`, if there is one."""
    if out is None:
        return made
    if not isinstance(out, TracedArray):
        raise Refusal("an array that is not made from the arguments")
    require_choice(out.chosen_by, made)
    require_fit(made.window.shape, out.window.shape)
    out.write(made.read().cast(out.dtype))
    return out


def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    made = ufunc(*operands)
    made.is_weak = made.dtype.kind == "f" and all(map(_is_weak, operands))
    # Python's floats raise where NumPy's give infinity or NaN.
    if made.is_weak and ufunc is np.power:
        check_on_host("math.pow({}, {})", *operands)
    elif made.is_weak and ufunc in (np.divide, np.floor_divide, np.remainder):
        check_on_host("1 / ({})", operands[1])
    return made


def _define(name: str, ufunc: np.ufunc, is_arithmetic: bool) -> None:
    def in_place(a: TracedArray, b: Any) -> Any:
        return getattr(a, f"__{name}__")(b) if a.is_number else ufunc(a, b, out=a)

    if name != "pow":
        setattr(TracedArray, f"__{name}__", lambda *operands: _operate(ufunc, *operands))
    if is_arithmetic:
        setattr(TracedArray, f"__r{name}__", lambda b, a: _operate(ufunc, a, b))
        setattr(TracedArray, f"__i{name}__", in_place)


_ARITHMETIC = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide
    mod:remainder pow:power lshift:left_shift rshift:right_shift and:bitwise_and or:bitwise_or
    xor:bitwise_xor matmul:matmul divmod:divmod"""
_OTHERS = """lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal neg:negative
    pos:positive abs:absolute invert:invert"""
for _table in _ARITHMETIC, _OTHERS:
    for _name, _ufunc in (each.split(":") for each in _table.split()):
        _define(_name, getattr(np, _ufunc), _table is _ARITHMETIC)
