"""Carries out `port`: has a worker write and verify a module, and puts its files in place."""

import keyword
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelmatch.core.atomic_write import atomic_path, create_file
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.progress import Progress
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.text import join_names
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.results.records import RunRecord
from kernelmatch.standalone.from_run import ChosenPort, choose_port, with_arguments_of
from kernelmatch.standalone.port_worker import (
    PortWorker,
    VerifiedModule,
    require_not_imported,
    test_path,
)

_IMPORTED_LIBRARIES = {"numpy", "scipy", "numba", "cupy", "pycuda", "pyopencl", "pytest"}
PRIVATE_PREFIX = "kernelmatch_port_"


@dataclass(frozen=True)
class PortRequest:
    """What the user asked `port` for. The selection has one function, and at most one backend."""

    selection: Selection
    run: RunRecord | None = None
    out: Path | None = None
    overwrite: bool = False
    has_test: bool = False


@dataclass(frozen=True)
class PortOutcome:
    """A verified module."""

    backend: str
    module: VerifiedModule
    file: Path
    """The copy that was verified."""
    written: Sequence[Path]
    notes: Sequence[str]


def execute_port(request: PortRequest, folder: Path, progress: Progress) -> PortOutcome:
    """Verify the module in this empty folder, and then copy it to `out` if there is one."""
    selection, out = request.selection, request.out
    if len(selection.functions) != 1 or selection.operations or selection.sources.pickled:
        raise KernelmatchError("port takes one plain function; write it as mine.py:heat")
    chosen = _choose(selection, request.run)
    if request.run:
        selection = with_arguments_of(request.run, selection)
    selection = replace(selection, backends=(chosen.backend,))
    name = selection.functions[0].name
    if out:
        _require_importable(out)
        _require_free(request, selection, [out, *([test_path(out)] if request.has_test else [])])

    # Its name is its own, so that importing it displaces no other module.
    file = folder / f"{PRIVATE_PREFIX}{folder.name.rpartition('-')[2]}.py"
    progress.start_phase(f"{name}: porting it to {chosen.backend}, and verifying the module")
    with WorkerGroup() as workers:
        worker: Worker[PortWorker] = workers.spawn(imports=[PortWorker.__module__])
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        try:
            worker.build(PortWorker, selection)
            worker.timeout = selection.timeout
            target = out.absolute() if out else file
            module = worker.call(
                PortWorker.write, file, target, chosen.configuration, request.has_test
            )
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None
    written = {out.with_name(path.name): own for path, own in module.files.items()} if out else {}
    _require_free(request, selection, [*written])
    _put_in_place(written, request.overwrite)
    return PortOutcome(chosen.backend, module, file, [*written], [*chosen.notes, *module.notes])


def _choose(selection: Selection, run: RunRecord | None) -> ChosenPort:
    backend, choices = next(iter(selection.backends), None), ", ".join(PORTED_BACKENDS)
    if selection.backends[1:]:
        raise KernelmatchError("a module is for one library; give one backend")
    if backend and backend not in PORTED_BACKENDS:
        raise KernelmatchError(f"{backend} has no ports; choose from {choices}")
    if run:
        return choose_port(run, selection.functions[0].name, backend)
    if not backend:
        raise KernelmatchError(
            f"port needs a library; give a backend, one of {choices}, or a run to take the "
            "winner from"
        )
    return ChosenPort(backend, "", [])


def _require_importable(out: Path) -> None:
    if out.suffix != ".py" or not out.stem.isidentifier() or keyword.iskeyword(out.stem):
        raise KernelmatchError(
            f"{out.name} could not be imported; use letters, digits and _, as in heat_fast.py"
        )
    if out.stem in _IMPORTED_LIBRARIES or out.stem in sys.stdlib_module_names:
        raise KernelmatchError(f"{out.name} would hide the module {out.stem}; choose another name")


def _require_free(request: PortRequest, selection: Selection, paths: Sequence[Path]) -> None:
    existing = [path for path in paths if path.exists() or path.is_symlink()]
    sources = [own.path for own in (*selection.functions, selection.maker) if own and own.path]
    sources += [own for own in selection.inputs if isinstance(own, str)]
    for path in existing:
        require_not_imported(path)
        if any(path.resolve() == Path(source).resolve() for source in sources):
            raise KernelmatchError(f"{path} is what the port is made from; choose another name")
    if existing and not request.overwrite:
        raise KernelmatchError(
            f"{join_names([*map(str, existing)])} exists; choose another name, or give --overwrite "
            "(overwrite=True in Python)"
        )


def _put_in_place(files: dict[Path, Path], overwrite: bool) -> None:
    """Write all the files, or none of them."""
    with ExitStack() as stack:
        for path, source in files.items():
            if overwrite:
                shutil.copyfile(source, stack.enter_context(atomic_path(path)))
                continue
            with suppress(OSError):  # Creating the file will say what is wrong.
                path.parent.mkdir(parents=True, exist_ok=True)
            stream = stack.enter_context(create_file(path))
            stream.write(source.read_bytes())
            stream.flush()
