"""Writes and verifies a module in a worker, since the user's code and a kernel may both crash."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernelmatch.backends import open_backend
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.loading import with_absolute_path
from kernelmatch.functions.ports import GLOBALS_SUFFIX, save_arrays
from kernelmatch.standalone.checking import ModuleChecker
from kernelmatch.standalone.module_test import write_test
from kernelmatch.standalone.module_text import MADE_BY, write_module
from kernelmatch.standalone.variants import analyse_variants


@dataclass(frozen=True)
class VerifiedModule:
    """What a worker has left in its folder."""

    files: dict[Path, Path]
    """Each file by the path that it is meant for, with the module first."""
    device: str
    classes: tuple[str, ...]
    given: tuple[str, ...]
    """The arguments that the ports take."""
    notes: tuple[str, ...]
    copy_notes: tuple[str, ...]
    """These are about what it has copied from the user's file."""


class PortWorker:
    """The object in a worker process that makes one module."""

    def __init__(self, report_step: ReportStep, selection: Selection) -> None:
        self._report_step, self._selection = report_step, selection

    def write(self, file: Path, target: Path, configuration: str, has_test: bool) -> VerifiedModule:
        """Write `file`, which is to become `target`, and verify it. Both paths are absolute."""
        selection = self._selection
        (name,), maker = selection.backends, selection.maker
        functions = tuple(map(with_absolute_path, selection.functions))
        selection = replace(
            selection, functions=functions, maker=maker and with_absolute_path(maker)
        )
        self._report_step(f"opening {name}")
        try:
            backend = open_backend(name, selection.device)
        except UnavailableError as error:
            raise KernelmatchError(
                f"a module must be verified on its device, but {name} is unavailable: {error}"
            ) from None
        variants = [*analyse_variants(selection, self._report_step)]
        require_not_imported(target)
        self._report_step("writing the module")
        with in_plugin_cwd():
            module = write_module(variants, backend, configuration)
            files = {target: file}
            file.write_text(module.text, encoding="utf-8")
            if module.global_arrays:
                files[target.with_suffix(GLOBALS_SUFFIX)] = file.with_suffix(GLOBALS_SUFFIX)
                _save(module.global_arrays, file.with_suffix(GLOBALS_SUFFIX))
            checker = ModuleChecker(file, backend, self._report_step)
            passed = [*map(checker.check, variants)]
        if has_test:
            test, test_file = write_test(selection, target, variants, passed), test_path(file)
            files[test_path(target)] = test_file
            test_file.write_text(test.text, encoding="utf-8")
            if test.examples:
                files[test_path(target).with_suffix(".npz")] = test_file.with_suffix(".npz")
                _save(test.examples, test_file.with_suffix(".npz"))
        notes = [*module.notes, *(note for own in passed for note in own.notes)]
        if not all(variant.info.has_probes for variant in variants):
            notes.append("the function got no probes, so it was verified on its examples alone")
        device = backend.device.name + ("" if backend.device.is_gpu else " (CPU)")
        given = tuple(variants[0].info.arguments.values)
        return VerifiedModule(
            files, device, module.classes, given, tuple(dict.fromkeys(notes)), module.copy_notes
        )


def require_not_imported(path: Path) -> None:
    """Raise if this process has imported the file, unless that is an earlier port."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    alike = (Path(own) for own in files if isinstance(own, str) and own.endswith(path.name))
    is_imported = any(own.resolve() == path.resolve() for own in alike)
    if is_imported and path.is_file() and MADE_BY.encode() not in path.read_bytes()[:400]:
        raise KernelmatchError(f"{path.name} is what the port is made from; choose another name")


def test_path(module: Path) -> Path:
    return module.with_name(f"test_{module.name}")


def _save(arrays: Mapping[str, Array], file: Path) -> None:
    with file.open("wb") as stream:
        save_arrays(arrays, stream)
