"""Reads the allowed slowdown from `--threshold`, or from pyproject.toml."""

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

_ThresholdKey = tuple[str | None, str | None]
"""An operation's name and a scope, where None stands for any."""


@dataclass(frozen=True)
class Thresholds:
    """The allowed slowdowns in percent, for particular operations and scopes or in general."""

    percents: Mapping[_ThresholdKey, float] = field(default_factory=dict)

    def percent_for(self, operation: str, scope: str) -> float:
        """Return the most specific threshold that applies."""
        keys = [(operation, scope), (operation, None), (None, scope), (None, None)]
        return next((self.percents[key] for key in keys if key in self.percents), DEFAULT_PERCENT)

    @property
    def operations(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.percents if name is not None))


def find_thresholds(override: float | None, start: Path) -> Thresholds:
    """Return `override`, or else the nearest `[tool.kernelmatch]` table in this repository."""
    if override is not None:
        return Thresholds({(None, None): _require_percent(override, "--threshold")})
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if file.is_file() and (table := _kernelmatch_table(file)) is not None:
            return Thresholds(_read_percents(table, None, f"{file}: tool.kernelmatch"))
        if (folder / ".git").exists():
            break
    return Thresholds()


def _kernelmatch_table(file: Path) -> Any:
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        raise KernelmatchError(
            f"cannot read the thresholds in {file} ({error}); repair it, or give --threshold"
        ) from None
    return tools.get("kernelmatch") if isinstance(tools, dict) else None


def _read_percents(table: Any, operation: str | None, where: str) -> dict[_ThresholdKey, float]:
    allowed = ["threshold", "scopes"]
    if operation is None:
        allowed.append("operations")
    table = _require_table(table, where, allowed)
    percents: dict[_ThresholdKey, float] = {}
    if "threshold" in table:
        percents[operation, None] = _require_percent(table["threshold"], f"{where}.threshold")
    for scope, value in _require_table(table.get("scopes", {}), f"{where}.scopes", SCOPES).items():
        percents[operation, scope] = _require_percent(value, f"{where}.scopes.{scope}")
    for name, inner in _require_table(table.get("operations", {}), f"{where}.operations").items():
        percents |= _read_percents(inner, name, f"{where}.operations.{name}")
    return percents


def _require_table(value: Any, where: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        expected = f"of {', '.join(keys)}" if keys else "with a table for each operation"
        raise KernelmatchError(f"{where} is {value!r}; make it a table {expected}")
    for key in value:
        if keys and key not in keys:
            raise KernelmatchError(f"{where} has no setting {key!r}; {suggest_names(key, keys)}")
    return value


def _require_percent(value: Any, where: str) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise KernelmatchError(f"{where} is {value!r}; give a percentage above 0, such as 5")
    return float(value)
