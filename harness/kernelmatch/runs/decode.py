"""Building dataclasses from parsed JSON, checking each value against its annotation."""

from __future__ import annotations

import dataclasses
import math
import types
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints


class MalformedError(ValueError):
    """A value is not what the format calls for. The message says where."""


_hints = cache(get_type_hints)


def decode(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else decode(arguments[0], value, where)
    if origin is Literal:
        return _expect(value, value in arguments, f"one of {', '.join(arguments)}", where)
    if origin in (list, tuple):
        _expect(value, isinstance(value, list), "a list", where)
        return origin(decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict:
        _expect(value, isinstance(value, dict), "an object", where)
        return {key: decode(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if kind is float:
        is_number = type(value) in (int, float) and math.isfinite(value)
        return float(_expect(value, is_number, "a number", where))
    if kind in (str, int, bool):
        return _expect(value, type(value) is kind, f"of type {kind.__name__}", where)
    return _decode_record(kind, value, where)


def _decode_record(kind: Any, value: Any, where: str) -> Any:
    _expect(value, isinstance(value, dict), "an object", where)
    fields = {}
    for field in dataclasses.fields(kind):
        place = f"{where}.{field.name}"
        if field.name in value:
            fields[field.name] = decode(_hints(kind)[field.name], value[field.name], place)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise MalformedError(f"{place} is missing")
    return kind(**fields)


def _expect(value: Any, holds: bool, wanted: str, where: str) -> Any:
    if not holds:
        raise MalformedError(f"{where} should be {wanted}")
    return value
