"""Declines a call whose dicts, objects or constants differ from those that the port was made for.

The names start with an underscore, so that no argument of the user's function hides one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.standalone.runtime.replacements import Unsupported


def _require_value(name: str, value: Any, wanted: Any) -> None:
    if not _is_equal(value, wanted):
        raise Unsupported(f"the port needs {name} to be {wanted!r}")


def _is_equal(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, dict):
        return _is_equal([*a.items()], [*b.items()])
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_is_equal, a, b))
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return isinstance(a, str | bytes | int | float | complex | slice | np.dtype | np.generic) and (
        repr(a) == repr(b)
    )


def _require_named(name: str, value: Any, wanted: str) -> None:
    """The module does not import the user's file, so it knows that file's code by name."""
    member = f"{type(value).__qualname__}.{getattr(value, '_name_', '')}"
    if getattr(value, "__qualname__", member) != wanted:
        raise Unsupported(f"the port needs {name} to be {wanted}")


def _require_same(name: str, value: Any, other_name: str, other: Any) -> None:
    if value is not other:
        raise Unsupported(f"the port needs {name} to be {other_name} itself")


def _require_distinct(names: str, *containers: Any) -> None:
    if len({*map(id, containers)}) < len(containers):
        raise Unsupported(f"the port needs {names} to be separate objects")


def _require_container(
    name: str,
    value: Any,
    kind: str,
    items: Sequence[Any] | int = (),
    attributes: Sequence[str] = (),
    assigned: Sequence[Any] = (),
    is_ordered: bool = False,
) -> None:
    """`items` has a dict's keys, or a length. What the function has `assigned` may be there too."""
    if type(value).__qualname__ != kind:
        raise Unsupported(f"the port needs {name} to be a {kind}")
    if isinstance(items, int):
        if len(value) != items:
            raise Unsupported(f"the port needs {name} to have {items} items")
    elif isinstance(value, dict):
        keys = [key for key in value if key not in assigned]
        if keys != [*items] and (is_ordered or {*keys} != {*items}):
            order = ", in that order" if is_ordered else ""
            raise Unsupported(f"the port needs {name} to have the keys {[*items]}{order}")
    others = getattr(value, "__dict__", {}).keys() - {*attributes, *assigned}
    if others or not all(hasattr(value, attribute) for attribute in attributes):
        raise Unsupported(f"the port needs {name} to have the attributes {[*attributes]}")


def _new_object(kind: Any, /, **attributes: Any) -> Any:
    """Its `__init__` is not called, since what that computes is among the attributes."""
    made = kind.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made
