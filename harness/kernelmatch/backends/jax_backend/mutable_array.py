"""NumPy's in-place writes and views, expressed as JAX's `.at[...].set` while a function is traced.

On JAX's own arrays, `y += x` would bind another array to `y` and silently leave the caller's as it
was. These wrappers also let trace_checks.py count operations and check indices.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends.jax_backend.trace_checks import (
    check_subscript,
    check_take,
    check_take_along_axis,
    count_operation,
    without_folding,
)

_RETURN_VIEWS = frozenset({
    "T", "expand_dims", "flip", "fliplr", "flipud", "moveaxis", "ravel", "reshape", "squeeze",
    "swapaxes", "transpose",
})  # fmt: skip
_INDEX_CHECKS: dict[str, Callable[..., None]] = {
    "take": check_take,
    "take_along_axis": check_take_along_axis,
}
_ARITHMETIC_OPERATORS = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul",
    "and", "or", "xor", "lshift", "rshift",
)  # fmt: skip
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert")


class MutableArray:
    """Holds a traced JAX array, and replaces it whenever the user's code writes to it."""

    __array_ufunc__ = None  # NumPy's scalars then defer to it, and NumPy's ufuncs refuse it.

    def __init__(self, value: Any, is_input: bool = False) -> None:
        count_operation()
        self._value, self.is_input, self.was_written = value, is_input, False

    @property
    def value(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        count_operation()
        self._value, self.was_written = value, True

    def __getitem__(self, index: Any) -> "MutableArray":
        index, array = unwrap(index), self.value
        check_subscript(array.shape, index)
        selected = array[index]
        if selected.ndim and _is_basic_index(index):
            return _View(lambda: self.value[index], lambda new: self.__setitem__(index, new))
        return MutableArray(selected)

    def __setitem__(self, index: Any, new: Any) -> None:
        import jax.numpy as jnp

        old, index = self.value, unwrap(index)
        check_subscript(old.shape, index)
        new = jnp.asarray(unwrap(new)).astype(old.dtype)
        if getattr(index, "dtype", None) == np.bool_ and not new.ndim:
            mask = index.reshape(index.shape + (1,) * (old.ndim - index.ndim))
            self.write(jnp.where(mask, new, old))  # `.at` would need to know the mask's values.
        else:
            self.write(old.at[index].set(new))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self.write(self.value.sort(*args, **kwargs))

    def rearranged_view(self, rearrange: Callable[[Any], Any]) -> "MutableArray":
        """Return a view of the same elements in another order or shape."""
        import jax.numpy as jnp

        def write(new: Any) -> None:
            old = self.value
            positions = rearrange(jnp.arange(old.size).reshape(old.shape))
            self.write(old.ravel().at[positions].set(new).reshape(old.shape))

        rearrange(self.value)  # This makes a mistake show on the line that made it.
        return _View(lambda: rearrange(self.value), write)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(self.value, name)):

            def call_method(array: Any, *args: Any, **kwargs: Any) -> Any:
                return getattr(array, name)(*args, **kwargs)

            return partial(_WrappedFunction(call_method, name), self)
        read = operator.attrgetter(name)
        return self.rearranged_view(read) if name in _RETURN_VIEWS else _wrap(read(self.value))

    def __jax_array__(self) -> Any:
        return self.value

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self.value)  # JAX raises, unless the array is a constant.

    def __iter__(self) -> Iterator["MutableArray"]:
        return (self[row] for row in range(len(self.value)))


class GlobalArray(MutableArray):
    """An array from outside the function, which is a constant to XLA."""

    @property
    def value(self) -> Any:
        return without_folding(self._value)


class _View(MutableArray):
    """A part of another MutableArray, which reads from it and writes through to it."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        super().__init__(None)
        self._read, self._write = read, write

    @property
    def value(self) -> Any:
        return self._read()

    def write(self, value: Any) -> None:
        self._write(value)


class _WrappedFunction:
    """A function of jax.numpy that takes MutableArrays, and has NumPy's views and `out=`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        jax_args, jax_kwargs = unwrap(args), unwrap(kwargs)
        if self._name in _RETURN_VIEWS and args and isinstance(args[0], MutableArray):
            return args[0].rearranged_view(
                lambda array: self._function(array, *jax_args[1:], **jax_kwargs)
            )
        result = without_folding(self._function(*jax_args, **jax_kwargs), (jax_args, jax_kwargs))
        if check := _INDEX_CHECKS.get(self._name):
            check(*jax_args, **jax_kwargs)
        if out is not None:
            out[...] = result
            return out
        if self._name == "asarray" and args and result is jax_args[0]:
            return args[0]  # NumPy would return the same array too, and writes would reach it.
        return _wrap(result)

    def __getattr__(self, name: str) -> Any:
        return wrap_function(getattr(self._function, name))  # An example is np.add.outer.


def wrap_function(member: Any) -> Any:
    """Make a function of jax.numpy take MutableArrays. Its types and constants stay as they are."""
    if callable(member) and not isinstance(member, type):
        return _WrappedFunction(member, getattr(member, "__name__", ""))
    return member


def unwrap(value: Any) -> Any:
    """Return the value with each MutableArray in it replaced by its JAX array."""
    if type(value) in (tuple, list):
        return type(value)(map(unwrap, value))
    if type(value) is dict:
        return {key: unwrap(item) for key, item in value.items()}
    if type(value) is slice:
        return slice(*unwrap((value.start, value.stop, value.step)))
    return value.value if isinstance(value, MutableArray) else value


def _wrap(value: Any) -> Any:
    import jax

    return jax.tree.map(lambda x: MutableArray(x) if isinstance(x, jax.Array) else x, value)


def _is_basic_index(index: Any) -> bool:
    """Return whether NumPy would give a view for this index, and not a copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(p is None or p is ... or isinstance(p, slice | int | np.integer) for p in parts)


def _define_operator(name: str) -> None:
    compute = getattr(operator, f"__{name}__")

    def forward(*operands: Any) -> MutableArray:
        return MutableArray(compute(*unwrap(operands)))

    def reflected(array: MutableArray, other: Any) -> MutableArray:
        return MutableArray(compute(other, array.value))

    def in_place(array: MutableArray, other: Any) -> MutableArray:
        result = compute(array.value, unwrap(other))
        if not (array.value.ndim or array.is_input):  # NumPy's scalars do not change.
            return MutableArray(result)
        array.write(result.astype(array.value.dtype))
        return array

    setattr(MutableArray, f"__{name}__", forward)
    if name in _ARITHMETIC_OPERATORS:
        setattr(MutableArray, f"__r{name}__", reflected)
        setattr(MutableArray, f"__i{name}__", in_place)


def _define_conversion(convert: Callable[[Any], Any]) -> None:
    setattr(MutableArray, f"__{convert.__name__}__", lambda array: convert(array.value))


for _name in (*_ARITHMETIC_OPERATORS, *_OTHER_OPERATORS):
    _define_operator(_name)
for _convert in (bool, int, float, complex, len, operator.index):
    _define_conversion(_convert)
