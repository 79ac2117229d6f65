"""Turn an exception in user or library code into an error about the implementation or the input."""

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

CHOOSE_ANOTHER = "choose another backend or implementation"


class ImplementationError(KernelmatchError):
    """The implementation is wrong or has failed. The user's input is not at fault."""


@contextmanager
def implementation_errors(implementation: Implementation) -> Iterator[None]:
    """Run the implementation's code in the plug-ins' working folder, and name it in any error."""
    name = implementation.full_name
    try:
        with in_plugin_cwd():
            yield
    except Unsupported as reason:
        raise KernelmatchError(
            f"{name} does not support these inputs ({reason}); {CHOOSE_ANOTHER}"
        ) from None
    except (KernelmatchError, MemoryError):
        raise
    except (WrongResultError, BadReturnError) as error:
        raise ImplementationError(f"{name} is wrong: {error}; {CHOOSE_ANOTHER}") from None
    except Exception as error:
        # `apply` runs no test kernel first, so the installation may be what failed.
        if obstacle := backend_class(implementation.backend).diagnosis.obstacle_in(str(error)):
            cause, fix = obstacle
            raise ImplementationError(f"{name} failed: {cause}; {fix}") from error
        summary, detail = describe_error(error)
        message = f"{name} failed: {summary}; {CHOOSE_ANOTHER}\n{detail}"
        raise ImplementationError(message.rstrip()) from error


@contextmanager
def reference_errors(operation: Operation) -> Iterator[None]:
    """Run the operation's code in the plug-ins' working folder. Any error means bad input."""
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
