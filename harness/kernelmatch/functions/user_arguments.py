"""Hold the arguments that a user gave for a plain function, before they are bound to it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.plain_functions import is_text_argument, without_text_arguments
from kernelmatch.functions.examples import as_example, is_array, is_data
from kernelmatch.workloads.input_sources import NUMBER_PATTERN
from kernelmatch.workloads.raw_inputs import RawCallInputs, RawInput, is_path


@dataclass(frozen=True)
class UserArguments:
    """The positional and named values from a command line or a Python call."""

    inputs: Sequence[Any]
    """These are the positional values: arrays and files, and from Python also parameters."""
    settings: Mapping[str, Any]
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    nodata: float | None = None
    per_file: bool = False
    """Whether each file gets its own result, even if the files were given as one folder."""
    keep_types: bool = False
    """Whether the settings are Python values, which the function must get unchanged."""

    def is_input(self, value: Any) -> bool:
        """Return whether a positional value is an input, and not a parameter.

        From Python, a list of numbers is an input only if nothing else is.
        """
        if self.keep_types and is_list_of_numbers(value):
            candidates = (
                *without_text_arguments(self.inputs),
                *filter(is_array, self.settings.values()),
            )
            return all(is_list_of_numbers(other) for other in candidates if is_data(other))
        return is_data(value) and not is_text_argument(value, self.inputs)

    def with_inputs_read(self, values: Sequence[Any], call: RawCallInputs) -> list[Any]:
        """Return these positional values, with the call's arrays in place of the inputs."""
        arrays = [read_example(raw_input) for raw_input in call.positional]
        if all(map(self.is_input, values)):
            return arrays  # There may be fewer, if several files make one stack or several calls.
        return [arrays.pop(0) if self.is_input(value) else value for value in values]


def read_example(raw_input: RawInput) -> Array:
    example: Array = as_example(raw_input.sources[0].name, raw_input.example())
    return example


def is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return not any(names_a_file(item) or getattr(item, "ndim", 0) for item in value)


def names_a_file(value: Any) -> bool:
    """Return whether the value is an existing path. A number never is, even if a file has its name.

    The path may end in a selector, as in `a.fits[SCI]`.
    """
    if not is_path(value):
        return False
    text = os.fspath(value)
    if NUMBER_PATTERN.fullmatch(text):
        return False
    return os.path.lexists(text.partition("[")[0]) or os.path.lexists(text)
