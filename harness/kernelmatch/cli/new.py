"""`kernelmatch new` writes a plug-in for the user to edit."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.core.atomic_write import create_file
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.parameter_values import parse_settings
from kernelmatch.core.plain_functions import parse_function
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import parse_size
from kernelmatch.core.text import printable, require_among

_TEMPLATE = Path(__file__).with_name("new_operation.py.txt")
_PLACEHOLDER = "OPERATION"


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new operation's name.")],
    trailing: options.TrailingWords = None,
    function_name: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE.py:NAME", help="Start from this NumPy function."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="FILE...", help="The function's example arrays, in order."),
    ] = None,
    examples: options.Examples = None,
    size: Annotated[
        str | None,
        typer.Option("--size", metavar="HxW", help="With --examples, the reference size."),
    ] = None,
    param: options.Parameters = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", metavar="NAME", help="Write only this library's port. Repeatable."
        ),
    ] = None,
) -> None:
    """Write NAME.py: a small working operation in five libraries, for you to edit.

    With --from, it holds your NumPy function and the kernels generated from it.
    """
    path = Path(f"{name.removesuffix('.py')}.py")
    operation, size_option = path.stem.replace("-", "_"), ""
    if not re.fullmatch(r"[A-Za-z]\w*", operation, re.ASCII) or keyword.iskeyword(operation):
        raise KernelmatchError(
            f"{path.stem!r} cannot name an operation; use letters, digits and _, as in my_blend"
        )
    if function_name is not None:
        if (function := parse_function(function_name)) is None:
            raise KernelmatchError(
                f"--from {function_name} names no function; write it as mine.py:ndvi"
            )
        if size and not examples:
            raise KernelmatchError("--size is for the function of --examples; give that too")
        require_among("backend", backend or (), PORTED_BACKENDS)
        files, settings = options.assign_trailing_words(trailing or [], inputs or [], param or [])
        selection = Selection(
            backends=tuple(backend or ()),
            inputs=tuple(files),
            sizes=(parse_size(size),) if size else (),
            settings=parse_settings(settings),
            functions=(function,),
            maker=options.parse_maker(examples),
        )
        size_option = _write_ports(path, operation, selection)
    elif trailing or inputs or param or examples or size or backend:
        raise KernelmatchError(
            "new takes one name, and other options only for a function; add --from FILE.py:NAME"
        )
    else:
        text = _TEMPLATE.read_text(encoding="utf-8")
        text = text.replace(f"{_PLACEHOLDER}.py", path.name).replace(_PLACEHOLDER, operation)
        with create_file(path) as stream:
            stream.write(text.encode())
    print(f"Wrote {path}. Edit it, or try it as it is:")
    print(f"  kernelmatch run --plugin {path}{size_option}")


def _write_ports(path: Path, operation: str, selection: Selection) -> str:
    """Return the option that runs the plug-in at the size that the user gave, if any."""
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.functions.function_worker import FunctionWorker
    from kernelmatch.functions.ports import GLOBALS_SUFFIX, save_arrays
    from kernelmatch.measuring.function_plugins import function_worker

    (function,) = selection.functions
    with WorkerGroup() as workers, function_worker(workers, selection) as worker:
        plugin = worker.call(FunctionWorker.export, function, operation, str(path))
    with create_file(path) as stream:
        stream.write(plugin.text.encode())
        for file, arrays, what in (
            (path.with_suffix(".npz"), plugin.examples, "the examples"),
            (path.with_suffix(GLOBALS_SUFFIX), plugin.global_arrays, "the large global arrays"),
        ):
            if arrays:
                with create_file(file) as arrays_stream:
                    save_arrays(arrays, arrays_stream)
                print(f"Wrote {file}: {what}, which {path} reads.")
    for note in plugin.notes:
        print(printable(f"Note: {note}"))
    return plugin.size_option
