"""`kernelmatch new`."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.base.errors import KernelmatchError

_TEMPLATE = Path(__file__).with_name("new_operation.py.txt")
_PLACEHOLDER = "OPERATION"


def new(name: Annotated[str, typer.Argument(metavar="NAME", help="Of the operation.")]) -> None:
    """Write NAME.py: a small working operation in all five libraries, to edit."""
    path = Path(f"{name.removesuffix('.py')}.py")
    operation = path.stem.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z]\w*", operation, re.ASCII) or keyword.iskeyword(operation):
        raise KernelmatchError(
            f"{path.stem!r} cannot name an operation; use letters, digits and _, as in my_blend"
        )
    text = _TEMPLATE.read_text(encoding="utf-8")
    text = text.replace(f"{_PLACEHOLDER}.py", path.name).replace(_PLACEHOLDER, operation)
    try:
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise KernelmatchError(
            f"cannot create {path}: {error.strerror}; choose another name"
        ) from None
    print(f"Wrote {path}. Edit it, or try it as it is:\n  kernelmatch run --plugin {path}")
