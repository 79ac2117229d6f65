"""The array that a function is handed while it is traced."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Shape, flat_index, size_of, unravelled
from kernelmatch.compiler.ir.values import BOOL, Dtype, Value
from kernelmatch.compiler.ir.window import Window
from kernelmatch.compiler.refusal import Refusal, users_frame
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.contents import Contents, Unusable
from kernelmatch.compiler.tracing.conversions import index_of, read_number
from kernelmatch.compiler.tracing.numbers import (
    NUMBERS,
    UNKNOWN_TEXT,
    HostNumber,
    example_of,
    number_value,
)
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace, current_line
from kernelmatch.compiler.tracing.registry import NoKernelError, dispatch

COMPACT, COUNT = "compact", "count"
"""The handlers under these keys pack the elements that a mask selects, and count them."""
_METHODS_THAT_ARE_FUNCTIONS = """all any argmax argmin clip conj conjugate diagonal dot max mean min
    prod ravel repeat round squeeze std sum swapaxes take trace var"""


class MaskSelection(NamedTuple):
    """Marks an array as `x[mask]`, which is kept at full size and is meaningful under the mask."""

    mask: Value
    trailing: int
    """The number of the array's axes that follow the mask's."""

    def spread(self) -> Value:
        """Return the mask with the axes that make it broadcast against the array."""
        return build.reshape(self.mask, self.mask.shape + (ONE,) * self.trailing)


class ComplexPart:
    """The memory of a complex array's real or imaginary parts."""

    def __init__(self, base: "TracedArray", name: str) -> None:
        self.base, self.shape, self.name = base, base.lengths, name
        self.dtype: Dtype = np.finfo(base.dtype).dtype

    def read(self) -> Value:
        return build.apply(self.name, self.dtype, self.base.read())

    def write(self, value: Value) -> None:
        parts = {name: ComplexPart(self.base, name).read() for name in ("real", "imag")}
        parts[self.name] = value
        self.base.write(build.apply("complex", self.base.dtype, *parts.values()))

    def element(self, index: Shape) -> "ComplexPart":
        return ComplexPart(self.base.element(index), self.name)


class ReshapedContents:
    """The memory of a contiguous view, seen in another shape."""

    def __init__(self, base: "TracedArray", shape: Shape) -> None:
        self.base, self.shape, self.dtype = base, shape, base.dtype

    def read(self) -> Value:
        return build.reshape(self.base.read(), self.shape)

    def write(self, value: Value) -> None:
        self.base.write(build.reshape(value, self.base.lengths))

    def element(self, index: Shape) -> "TracedArray":
        return self.base.element(unravelled(flat_index(index, self.shape), self.base.lengths))


class TracedArray:
    """A view of some contents. With `is_number`, it is what NumPy would make a scalar."""

    def __init__(
        self,
        contents: Value | Contents | ReshapedContents | ComplexPart,
        window: Window | None = None,
        selection: MaskSelection | None = None,
        is_number: bool = False,
    ) -> None:
        self.contents = Contents(contents) if isinstance(contents, Value) else contents
        self.window = window or Window.whole(self.contents.shape)
        self.selection, self.is_number, self.label = selection, is_number, ""
        self.exact: Value | None = None
        """A number that may be a Python int has its value here, as `mixed_integers` explains."""
        self._scope, self.line = RECORDING.get().scope, current_line() if selection else 0

    @property
    def root(self) -> Contents:
        return self.contents if isinstance(self.contents, Contents) else self.contents.base.root

    @property
    def is_whole(self) -> bool:
        return self.contents is self.root and self.window == Window.whole(self.root.shape)

    def read(self) -> Value:
        self.compact()
        return self.read_full_size()

    def read_full_size(self) -> Value:
        """Read it without compacting a selection."""
        value = build.view(self.contents.read(), self.window)
        value.name = value.name or self.label
        return value

    def write(self, value: Value) -> None:
        """Replace its elements, which for a selection are those at full size."""
        if self.window.shape or isinstance(self.contents, Contents):
            self.contents.write(build.update(self.contents.read(), self.window, value))
        else:  # A loop that writes one element at a time must not rewrite all the others.
            self.contents.element(self.window.origin).write(build.broadcast_to(value, ()))

    def element(self, index: Shape) -> "TracedArray":
        """Return a view of one element. The index must be in range, since nothing checks it."""
        return TracedArray(self.contents, Window((), self.window.outward(index), ()))

    def compact(self) -> None:
        """Turn a selection into an ordinary array. Its length is only known at run time."""
        if self.selection:
            self._require_same_block()
            packed = TracedArray(dispatch(COMPACT, self.read_full_size(), *self.selection))
            self.contents, self.window, self.selection = packed.contents, packed.window, None

    def _require_same_block(self) -> None:
        """What a loop or a branch packs is gone after it, so that has to be done before it."""
        recording = RECORDING.get()
        if recording.scope.depth > self._scope.depth:
            if self.line in recording.known.packed_selections:
                raise Refusal("using this x[mask] in a loop or a branch", "use a copy of it")
            recording.known.packed_selections.add(self.line)
            raise Retrace

    def as_number(self) -> Any:
        """Return its one element as a NumPy scalar on the host."""
        return read_number(self.exact or build.reshape(self.read(), ()))

    @property
    def lengths(self) -> Shape:
        self.compact()
        return self.window.shape

    @property
    def dtype(self) -> Dtype:
        return self.contents.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        lengths = self.window.shape
        if self.selection:  # Counting its elements is much less work than packing them.
            mask, end = self.selection.mask, len(lengths) - self.selection.trailing
            lengths = (*lengths[: end - len(mask.shape)], dispatch(COUNT, mask), *lengths[end:])
        for length in lengths:
            # A kernel takes a negative length as an empty one, which arithmetic on it would not.
            RECORDING.get().require(length)
        return tuple(map(HostNumber.of_index, lengths))

    @shape.setter
    def shape(self, shape: Any) -> None:
        self.compact()
        view = dispatch(np.reshape, TracedArray(self.contents, self.window), shape)
        # A snapshot does not save this, so no loop or branch around it may be older than the array.
        is_local = self._scope is RECORDING.get().scope
        if not is_local or view.root is not self.root or self.root.read_only_reason:
            raise Refusal("assigning to this array's shape", "assign its reshape to the variable")
        self.contents, self.window = view.contents, view.window

    @property
    def ndim(self) -> int:
        merged = len(self.selection.mask.shape) - 1 if self.selection else 0
        return len(self.window.shape) - merged

    @property
    def size(self) -> Any:
        return HostNumber.of_index(size_of(map(index_of, self.shape)))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    flat = property(lambda self: dispatch("flat", self))
    strides = property(lambda self: dispatch("strides", self))
    T = property(np.transpose)
    real = property(np.real, lambda self, part: dispatch("set real", self, part))
    imag = property(np.imag, lambda self, part: dispatch("set imag", self, part))

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> "TracedArray":
        note_names()
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        value = build.cast(self.exact or self.read_full_size(), np.dtype(dtype))
        return TracedArray(value, None, self.selection, self.is_number)

    def copy(self, order: str = "C") -> "TracedArray":
        return self.astype(self.dtype)

    def __copy__(self) -> "TracedArray":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "TracedArray":
        return self.copy()

    def __getitem__(self, key: Any) -> Any:
        return _traced_call(operator.getitem, self, _with_arrays(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        _traced_call(operator.setitem, self, _with_arrays(key), value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return RECORDING.get().fix_length(self.lengths[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _traced_call(function, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _traced_call(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not callable(getattr(np.ndarray, name)):
            raise Refusal(f"ndarray.{name}")
        owner = np if name in _METHODS_THAT_ARE_FUNCTIONS.split() else np.ndarray
        return partial(_traced_call, getattr(owner, name), self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise Refusal(
            "handing an array to code that cannot be traced",
            "if that writes to an array from outside the function, pass it as an argument",
        )

    def __bool__(self) -> bool:
        return bool(self.as_number())

    def __hash__(self) -> int:
        if not self.is_number:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.as_number())

    def __index__(self) -> int:
        return operator.index(self.as_number())

    def __int__(self) -> int:
        return int(self.as_number())

    def __float__(self) -> float:
        return float(self.as_number())

    def __round__(self, *digits: int) -> Any:
        return np.round(self, *digits) if digits else round(self.as_number())  # type: ignore[call-overload]

    def __format__(self, specification: str) -> str:
        return UNKNOWN_TEXT

    def __repr__(self) -> str:
        return UNKNOWN_TEXT

    if TYPE_CHECKING:  # `_define_operator` gives it these.
        __add__ = __sub__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__

    def __pow__(self, exponent: Any) -> Any:
        is_two = type(example_of(exponent)) is int and self.dtype == BOOL and exponent == 2
        if is_two and not self.is_number:  # NumPy squares, which gives another dtype.
            return _traced_call(np.square, self)
        return _traced_call(np.power, self, exponent)


def _with_arrays(key: Any, is_whole_key: bool = True) -> Any:
    """Put arrays in place of lists that grow, and of empty ones, which count as integers."""
    if is_whole_key and type(key) is tuple:
        return tuple(_with_arrays(item, False) for item in key)
    if isinstance(key, tuple | list) and not key:
        return np.zeros(0, int)
    return as_array(key) if hasattr(type(key), "stacked") else key


def _traced_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    note_names()
    return dispatch(function, *args, **kwargs)


def note_names() -> None:
    """Give values the names of the variables that hold them."""
    frame = users_frame()
    for name, value in frame.f_locals.items() if frame else ():
        if isinstance(value, TracedArray | HostNumber):
            value.label = value.label or name


def is_traced(value: Any) -> bool:
    """Return whether it is a stand-in, or a collection that holds one."""
    if isinstance(value, dict):
        return any(map(is_traced, value.values()))
    if isinstance(value, tuple | list):
        return any(map(is_traced, value))
    is_other = hasattr(type(value), "stacked") or hasattr(type(value), "as_variable")
    return is_other or isinstance(value, TracedArray | HostNumber | Unusable)


def as_array(operand: Any) -> TracedArray:
    """Return whatever NumPy would take for an array as a traced one."""
    if isinstance(operand, TracedArray):
        return operand
    if hasattr(type(operand), "stacked"):  # This is a range, or a list that grows.
        return as_array(operand.stacked())
    if hasattr(type(operand), "as_variable"):  # This is an object that only a host step can use.
        raise NoKernelError
    if isinstance(operand, Unusable):
        operand.refuse()
    if isinstance(operand, (HostNumber, *NUMBERS)):
        value = number_value(operand, np.asarray(example_of(operand)).dtype)
        return TracedArray(value, is_number=True)
    if isinstance(operand, tuple | list) and is_traced(operand):
        stacked: TracedArray = dispatch(np.stack, operand)
        return stacked
    if not isinstance(operand, tuple | list | range) and type(operand) is not np.ndarray:
        raise Refusal(f"an operand of type {type(operand).__name__}")
    reason = "an array from outside the function" if isinstance(operand, np.ndarray) else ""
    return TracedArray(Contents(build.constant(np.asarray(operand)), reason))


def value_of(operand: Any, dtype: Any) -> Value:
    """Return an operand in the dtype of a ufunc's loop."""
    if isinstance(operand, (HostNumber, *NUMBERS)):
        return number_value(operand, np.dtype(dtype))
    array = as_array(operand)
    return build.cast((array.dtype != dtype and array.exact) or array.read(), dtype)


def sample(operand: Any) -> Any:
    """Return a real value that NumPy promotes as it does the operand."""
    if isinstance(operand, (HostNumber, *NUMBERS)):
        return example_of(operand)
    return np.ones(1, as_array(operand).dtype)


def _define_operator(name: str, ufunc: np.ufunc, is_arithmetic: bool) -> None:
    def in_place(a: TracedArray, b: Any) -> Any:
        if a.is_number:
            return getattr(a, f"__{name}__")(b)
        return _traced_call(ufunc, a, b, out=(a,))

    if name != "pow":
        setattr(TracedArray, f"__{name}__", lambda *operands: _traced_call(ufunc, *operands))
    if is_arithmetic:
        setattr(TracedArray, f"__r{name}__", lambda b, a: _traced_call(ufunc, a, b))
        setattr(TracedArray, f"__i{name}__", in_place)


_ARITHMETIC = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide
    mod:remainder pow:power lshift:left_shift rshift:right_shift and:bitwise_and or:bitwise_or
    xor:bitwise_xor matmul:matmul divmod:divmod"""
_OTHERS = """lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal neg:negative
    pos:positive abs:absolute invert:invert"""
for _table in _ARITHMETIC, _OTHERS:
    for _name, _ufunc in (pair.split(":") for pair in _table.split()):
        _define_operator(_name, getattr(np, _ufunc), _table is _ARITHMETIC)
