"""How much slower is too slow: `--threshold`, or `[tool.kernelmatch]` in pyproject.toml."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.scopes import SCOPES
from kernelmatch.core.text import suggest_names

DEFAULT_PERCENT = 5.0

Key = tuple[str | None, str | None]
"""An operation and a scope; None stands for any."""


@dataclass(frozen=True)
class Thresholds:
    percents: Mapping[Key, float] = field(default_factory=dict)

    def percent_for(self, operation: str, scope: str) -> float:
        keys = [(operation, scope), (operation, None), (None, scope), (None, None)]
        return next((self.percents[key] for key in keys if key in self.percents), DEFAULT_PERCENT)

    @property
    def operations(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.percents if name is not None))


def find_thresholds(given: float | None, start: Path) -> Thresholds:
    """`given` overrides the file, which is the nearest one with our table in this repository."""
    if given is not None:
        return Thresholds({(None, None): _percent(given, "--threshold")})
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if file.is_file() and (table := _our_table(file)) is not None:
            return Thresholds(_read(table, None, f"{file}: tool.kernelmatch"))
        if (folder / ".git").exists():
            break
    return Thresholds()


def _our_table(file: Path) -> Any:
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        raise KernelmatchError(
            f"cannot read the thresholds in {file} ({error}); repair it, or give --threshold"
        ) from None
    return tools.get("kernelmatch") if isinstance(tools, dict) else None


def _read(table: Any, operation: str | None, where: str) -> dict[Key, float]:
    allowed = ["threshold", "scopes", *(["operations"] if operation is None else [])]
    table = _table(table, where, allowed)
    found: dict[Key, float] = {}
    if "threshold" in table:
        found[operation, None] = _percent(table["threshold"], f"{where}.threshold")
    for scope, value in _table(table.get("scopes", {}), f"{where}.scopes", SCOPES).items():
        found[operation, scope] = _percent(value, f"{where}.scopes.{scope}")
    for name, inner in _table(table.get("operations", {}), f"{where}.operations").items():
        found |= _read(inner, name, f"{where}.operations.{name}")
    return found


def _table(value: Any, where: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        held = f"of {', '.join(keys)}" if keys else "with a table for each operation"
        raise KernelmatchError(f"{where} is {value!r}; make it a table {held}")
    for key in value:
        if keys and key not in keys:
            raise KernelmatchError(f"{where} has no setting {key!r}; {suggest_names(key, keys)}")
    return value


def _percent(value: Any, where: str) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise KernelmatchError(f"{where} is {value!r}; give a percentage above 0, such as 5")
    return float(value)
