"""Whose fault an error is: the implementation's, or the input's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.verification.return_values import BadReturnError
from kernelmatch.verification.verifier import WrongResultError

ANOTHER = "choose another backend or implementation"


class ImplementationError(KernelmatchError):
    """The implementation, and not the user's input, is at fault: it is wrong or it failed."""


@contextmanager
def implementation_errors(implementation: Implementation) -> Iterator[None]:
    advice = ANOTHER
    try:
        with in_plugin_cwd():
            yield
    except Unsupported as why:
        raise KernelmatchError(
            f"{implementation.full_name} does not support these inputs ({why}); {advice}"
        ) from None
    except (KernelmatchError, MemoryError):
        raise
    except (WrongResultError, BadReturnError) as error:
        raise ImplementationError(
            f"{implementation.full_name} is wrong: {error}; {advice}"
        ) from None
    except Exception as error:
        summary, detail = describe_error(error)
        # No test kernel has proved the library, so the installation may be what failed.
        if obstacle := backend_class(implementation.backend).diagnosis.obstacle_in(str(error)):
            summary, advice, detail = *obstacle, ""
        raise ImplementationError(
            f"{implementation.full_name} failed: {summary}; {advice}\n{detail}".rstrip()
        ) from error


@contextmanager
def reference_errors(operation: Operation) -> Iterator[None]:
    """What the reference cannot take is bad input."""
    try:
        with in_plugin_cwd():
            yield
    except (KernelmatchError, MemoryError):
        raise
    except Exception as error:
        raise KernelmatchError(
            f"{operation.name} cannot take these inputs and parameters: "
            f"{describe_error(error)[0]}; check them"
        ) from error
