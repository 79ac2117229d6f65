"""Imports a verified module into the caller's process, for `km.port`."""

import atexit
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.function_uses import closure_values
from kernelmatch.core.progress import Progress
from kernelmatch.core.python_signatures import effective_signature
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL
from kernelmatch.core.randomness.reseeding import generators_used_by
from kernelmatch.standalone.checking import import_file
from kernelmatch.standalone.porting import PortOutcome, PortRequest, execute_port
from kernelmatch.standalone.user_values import is_literal


def port_and_import(
    request: PortRequest, original: Any, progress: Progress
) -> tuple[Callable[..., Any], list[str]]:
    """`original` is the user's function, or its name. The module's folder lasts until exit."""
    folder = Path(tempfile.mkdtemp(prefix="kernelmatch-port-"))
    atexit.register(_delete_in_owner, folder, os.getpid())
    outcome = execute_port(request, folder, progress)
    plain = request.selection.functions[0]
    with _beside(plain.path):
        module = import_file(outcome.file)
    ported: FunctionType = getattr(module, plain.name)
    notes = [
        *outcome.notes,
        *(outcome.module.copy_notes if request.out or not callable(original) else ()),
    ]
    if not callable(original):
        return ported, notes
    _share_objects(module, ported, original, outcome)
    if not isinstance(original, np.ufunc):
        count = len(effective_signature(original).parameters)
        if len(effective_signature(ported).parameters) > count:  # Its first argument is `self`.
            return MethodType(ported, getattr(original, "__self__", original)), notes
    return ported, notes


@contextmanager
def _beside(path: str) -> Iterator[None]:
    """Let the module import the neighbours of the function's file."""
    folders = [str(Path(path).resolve().parent)] if path else []
    sys.path += folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _delete_in_owner(folder: Path, pid: int) -> None:
    if os.getpid() == pid:  # A forked child must leave it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _share_objects(
    module: ModuleType, ported: FunctionType, original: Any, outcome: PortOutcome
) -> None:
    """Give the module the caller's own classes, generators and defaults, in place of its copies."""
    function = inspect.unwrap(getattr(original, "__func__", original))
    if generators := vars(module).get(GENERATORS_GLOBAL):
        generators.update(generators_used_by(original, dict.fromkeys(outcome.module.given)))
    if not isinstance(function, FunctionType):
        return
    known = function.__globals__ | closure_values(function)
    for name in outcome.module.classes:
        if isinstance(known.get(name), type):
            setattr(module, name, known[name])

    pairs = effective_signature(function).parameters.items()
    users = {name: own.default for name, own in pairs if not is_literal(own.default)}
    copies = {
        id(vars(module)[f"_default_{k}"]): k for k in users if f"_default_{k}" in vars(module)
    }
    vars(module).update({f"_default_{name}": users[name] for name in copies.values()})

    def shared(default: Any) -> Any:
        return users[copies[id(default)]] if id(default) in copies else default

    ported.__defaults__ = tuple(map(shared, ported.__defaults__ or ()))
    ported.__kwdefaults__ = {k: shared(v) for k, v in (ported.__kwdefaults__ or {}).items()}
