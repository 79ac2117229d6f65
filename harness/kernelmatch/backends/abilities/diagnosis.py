"""Says why a library does not work and how to mend it, for `doctor` and for error messages."""

import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import NamedTuple

from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.tracebacks import without_paths

_MAX_MESSAGE_LENGTH = 300


class Obstacle(NamedTuple):
    """A reason why a backend does not work, and the command that mends it."""

    cause: str
    fix: str


class Diagnosis:
    """Finds what keeps one backend from working, without importing its library."""

    def __init__(
        self,
        backend_name: str,
        module: str = "",
        install_hint: str = "",
        symptoms: Mapping[str, Obstacle] | None = None,
    ) -> None:
        """`symptoms` maps a regular expression for the library's error messages to their cause."""
        self._backend_name, self._module, self._install_hint = backend_name, module, install_hint
        self._symptoms = symptoms or {}

    def obstacles(self) -> Iterator[Obstacle]:
        """Yield the prerequisites that are missing."""
        if self._module and not find_spec(self._module):
            yield Obstacle(f"{self._module} is not installed", self._install_hint)

    def require_prerequisites(self) -> None:
        """Raise one UnavailableError for all of the obstacles, if there are any."""
        if obstacles := list(self.obstacles()):
            causes, fixes = zip(*obstacles, strict=True)
            raise UnavailableError(", and ".join(causes), "; then ".join(dict.fromkeys(fixes)))

    def obstacle_in(self, message: str) -> Obstacle | None:
        """Return the known obstacle that an error message of the library is a symptom of."""
        for pattern, obstacle in self._symptoms.items():
            if re.search(pattern, message):
                return obstacle
        return None

    def explain_error(self, message: str) -> UnavailableError:
        """Return the error for an import, compile or launch that failed all the same."""
        if obstacle := self.obstacle_in(message):
            return UnavailableError(*obstacle)
        one_line = " ".join(without_paths(message).split())[:_MAX_MESSAGE_LENGTH]
        return UnavailableError(
            f"{self._backend_name} does not work: {one_line}", "reinstall it in a new environment"
        )
