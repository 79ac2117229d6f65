"""NumPy's writes, as JAX's `.at[...].set`. These objects exist only while a function is traced.

On JAX's own arrays `y += x` would bind another array to `y`, and leave the caller's as it was.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelmatch.backends.jax_tracing import (
    check_subscript,
    check_take,
    check_take_along_axis,
    count_operation,
)

_VIEWS = frozenset({
    "T", "expand_dims", "flip", "fliplr", "flipud", "moveaxis", "ravel", "reshape", "squeeze",
    "swapaxes", "transpose",
})  # fmt: skip
_INDEX_CHECKS: dict[str, Callable[..., None]] = {
    "take": check_take,
    "take_along_axis": check_take_along_axis,
}
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = "lt le gt ge eq ne neg pos abs invert"


class Writable:
    __array_ufunc__ = None  # NumPy's scalars then defer to it, and its ufuncs refuse it.

    def __init__(self, value: Any, is_input: bool = False) -> None:
        count_operation()
        self._value, self.is_input, self.was_written = value, is_input, False

    @property
    def value(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        count_operation()
        self._value, self.was_written = value, True

    def __getitem__(self, index: Any) -> "Writable":
        index = unwrapped(index)
        parts = index if isinstance(index, tuple) else (index,)
        is_basic = all(
            p is None or p is ... or isinstance(p, slice | int | np.integer) for p in parts
        )
        whole = self.value
        check_subscript(whole.shape, index)
        if (found := whole[index]).ndim and is_basic:
            return _View(lambda: self.value[index], lambda new: self.__setitem__(index, new))
        return Writable(found)

    def __setitem__(self, index: Any, new: Any) -> None:
        import jax.numpy as jnp

        old, index = self.value, unwrapped(index)
        check_subscript(old.shape, index)
        new = jnp.asarray(unwrapped(new)).astype(old.dtype)
        if getattr(index, "dtype", None) == np.bool_ and not new.ndim:
            mask = index.reshape(index.shape + (1,) * (old.ndim - index.ndim))
            self.write(jnp.where(mask, new, old))  # `.at` needs to know a mask's values.
        else:
            self.write(old.at[index].set(new))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **named: Any) -> None:
        self.write(self.value.sort(*arguments, **named))

    def rearranged(self, arrange: Callable[[Any], Any]) -> "Writable":
        """A view of the same elements in another order."""
        import jax.numpy as jnp

        def write(new: Any) -> None:
            old = self.value
            places = arrange(jnp.arange(old.size).reshape(old.shape))
            self.write(old.ravel().at[places].set(new).reshape(old.shape))

        arrange(self.value)  # So that a mistake shows on the line that made it.
        return _View(lambda: arrange(self.value), write)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(self.value, name)):
            method = _Function(lambda own, *rest, **named: getattr(own, name)(*rest, **named), name)
            return lambda *arguments, **named: method(self, *arguments, **named)
        read = operator.attrgetter(name)
        return self.rearranged(read) if name in _VIEWS else _wrapped(read(self.value))

    def __jax_array__(self) -> Any:
        return self.value

    def __array__(self, *arguments: Any, **named: Any) -> Any:
        return np.asarray(self.value)  # JAX raises, unless it is a constant.

    def __iter__(self) -> Iterator["Writable"]:
        return (self[row] for row in range(len(self.value)))


class _View(Writable):
    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        super().__init__(None)
        self._read, self._write = read, write

    @property
    def value(self) -> Any:
        return self._read()

    def write(self, value: Any) -> None:
        self._write(value)


class _Function:
    """One of jax.numpy's, with NumPy's views and `out=`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    def __call__(self, *arguments: Any, out: Any = None, **named: Any) -> Any:
        given, named = unwrapped(arguments), unwrapped(named)
        if self._name in _VIEWS and arguments and isinstance(arguments[0], Writable):
            return arguments[0].rearranged(lambda own: self._function(own, *given[1:], **named))
        result = self._function(*given, **named)
        if check := _INDEX_CHECKS.get(self._name):
            check(*given, **named)
        if out is not None:
            out[...] = result
            return out
        is_unchanged = self._name == "asarray" and given and result is given[0]
        return arguments[0] if is_unchanged else _wrapped(result)

    def __getattr__(self, name: str) -> Any:
        return adapted(getattr(self._function, name))  # Such as np.add.outer.


def adapted(found: Any) -> Any:
    """Something of jax.numpy's, for code that holds Writables."""
    if callable(found) and not isinstance(found, type):
        return _Function(found, getattr(found, "__name__", ""))
    return found


def unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(unwrapped, value))
    if type(value) is dict:
        return {key: unwrapped(each) for key, each in value.items()}
    if type(value) is slice:
        return slice(*unwrapped((value.start, value.stop, value.step)))
    return value.value if isinstance(value, Writable) else value


def _wrapped(value: Any) -> Any:
    import jax

    if isinstance(value, jax.Array):
        return Writable(value)
    return jax.tree.map(lambda each: Writable(each) if isinstance(each, jax.Array) else each, value)


def _add_operators(name: str) -> None:
    apply = getattr(operator, f"__{name}__")

    def in_place(own: Writable, other: Any) -> Any:
        result = apply(own.value, unwrapped(other))
        if not (own.value.ndim or own.is_input):  # NumPy's scalars do not change.
            return Writable(result)
        own.write(result.astype(own.value.dtype))
        return own

    setattr(Writable, f"__{name}__", lambda *operands: Writable(apply(*unwrapped(operands))))
    if name in _BINARY.split():
        setattr(Writable, f"__r{name}__", lambda own, other: Writable(apply(other, own.value)))
        setattr(Writable, f"__i{name}__", in_place)


for _name in f"{_BINARY} {_OTHERS}".split():
    _add_operators(_name)
for _convert in (bool, int, float, complex, len, operator.index):
    setattr(Writable, f"__{_convert.__name__}__", lambda own, to=_convert: to(own.value))
