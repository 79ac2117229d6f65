"""`kernelmatch new`."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from kernelmatch.cli import options
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import parse_settings
from kernelmatch.core.plain_functions import parse_function
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import printable

_TEMPLATE = Path(__file__).with_name("new_operation.py.txt")
_PLACEHOLDER = "OPERATION"


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Of the operation.")],
    following: Annotated[list[str] | None, typer.Argument(metavar="FILE", hidden=True)] = None,
    origin: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE.py:NAME", help="A NumPy function, to write ports of."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="FILE...", help="The function's example arrays, in order."),
    ] = None,
    param: options.Parameters = None,
) -> None:
    """Write NAME.py: a small working operation in all five libraries, to edit.

    With --from, it holds your NumPy function and the kernels written from it.
    """
    path = Path(f"{name.removesuffix('.py')}.py")
    operation = path.stem.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z]\w*", operation, re.ASCII) or keyword.iskeyword(operation):
        raise KernelmatchError(
            f"{path.stem!r} cannot name an operation; use letters, digits and _, as in my_blend"
        )
    if origin is not None:
        _write_ports(path, operation, origin, following or [], inputs or [], param or [])
    elif following or inputs or param:
        raise KernelmatchError(
            "new takes one name, and examples only for a function; add --from FILE.py:NAME"
        )
    else:
        text = _TEMPLATE.read_text(encoding="utf-8")
        text = text.replace(f"{_PLACEHOLDER}.py", path.name).replace(_PLACEHOLDER, operation)
        with _created(path) as stream:
            stream.write(text.encode())
    print(f"Wrote {path}. Edit it, or try it as it is:\n  kernelmatch run --plugin {path}")


def _write_ports(
    path: Path, operation: str, origin: str, words: list[str], inputs: list[str], params: list[str]
) -> None:
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.functions.export import save_examples
    from kernelmatch.functions.function_worker import FunctionWorker
    from kernelmatch.measuring.function_plugins import function_worker

    if (function := parse_function(origin)) is None:
        raise KernelmatchError(f"--from {origin} names no function; write it as mine.py:ndvi")
    files, pairs = options.assign_trailing_words(words, inputs, params)
    selection = Selection(inputs=tuple(files), settings=parse_settings(pairs))
    with WorkerGroup() as crew, function_worker(crew, selection) as worker:
        kept = worker.call(FunctionWorker.export, function, operation, str(path))
    with _created(path) as stream:
        stream.write(kept.text.encode())
        if kept.examples:
            with _created(path.with_suffix(".npz")) as beside:
                save_examples(kept.examples, beside)
            print(f"Wrote {path.with_suffix('.npz')}: the examples, which {path} reads.")
    for note in kept.notes:
        print(printable(f"Note: {note}"))


@contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    """Never in place of another file, and gone again if it cannot be finished."""
    try:
        with path.open("xb") as stream, ExitStack() as undo:
            undo.callback(path.unlink)
            undo.callback(stream.close)
            yield stream
            stream.flush()
            undo.pop_all()
    except OSError as error:
        raise KernelmatchError(
            f"cannot create {path}: {error.strerror}; choose another name"
        ) from None
