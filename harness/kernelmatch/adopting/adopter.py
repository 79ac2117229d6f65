"""The worker that inspects, calls and traces a function, once, and hands on a plug-in."""

from dataclasses import replace
from pathlib import Path

from kernelmatch.adopting.arguments import bind_examples
from kernelmatch.adopting.examples import label_of, read_examples
from kernelmatch.adopting.finding import Function, load_function, place_of
from kernelmatch.adopting.keeping import Kept, kept_plugin
from kernelmatch.adopting.ports import HEADER, ports_of
from kernelmatch.adopting.routes import PORTED, Handover, routes_of
from kernelmatch.adopting.study import FunctionStudy
from kernelmatch.adopting.trying import study_function
from kernelmatch.base.tracebacks import SHADOWED
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.model.functions import Adopted, PlainFunction
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.libraries import BASELINE
from kernelmatch.model.selection import Selection
from kernelmatch.model.settings import require_known
from kernelmatch.workers.worker import Step
from kernelmatch.workloads.metadata import condensed
from kernelmatch.workloads.storage import store

_OPENING = f"""{HEADER}from kernelmatch.adopting.routes import definitions_beside

{SHADOWED} = definitions_beside(__file__)

"""


class Adopter:
    def __init__(self, step: Step, selection: Selection) -> None:
        self._step, self._selection = step, selection
        if selection.sources.past:
            from kernelmatch.plugins.past import import_from

            import_from(selection.sources.past)
        step("reading the examples")
        self._notes: list[str] = []
        self._examples = read_examples(selection.inputs, selection.nodata, self._notes)

    def adopt(self, plain: PlainFunction, folder: Path) -> Adopted:
        plain, selection = _located(plain), self._selection
        with in_plugins_folder():
            function, study, notes = self._study(plain)
            self._step(f"tracing {plain.name}")
            ports = ports_of(study, function, plain.name)
        store(Handover(plain, study, ports.refused, selection.device), folder)
        plugin = folder / f"{plain.name}_ported.py"
        plugin.write_text(_OPENING + ports.text, encoding="utf-8")
        routes = [each for each in routes_of(plain.name) if each.backend != BASELINE]
        automatic = dict.fromkeys([*routes, *(each.id for each in ports.implementations)], "")
        automatic |= {ImplementationId(plain.name, b, PORTED): w for b, w in ports.refused.items()}
        if not study.is_resizable and (selection.sizes or selection.preset == "sweep"):
            notes.append(f"{plain.name} runs at the size of its examples, not at those asked for")
        return Adopted(
            plain.name,
            str(plugin),
            place_of(plain.name, function),
            automatic,
            None if study.arguments.are_random else study.ties.size,
            study.is_resizable,
            study.known_layout is None,
            (*study.arguments.arrays, *study.lengths),
            tuple(notes),
        )

    def keep(self, plain: PlainFunction, operation: str, file: str) -> Kept:
        plain = _located(plain)
        home = Path(file).resolve()
        with in_plugins_folder():
            function, study, _ = self._study(plain)
            require_known(self._selection.settings, study.arguments.values, plain.name)
            self._step(f"tracing {plain.name}")
            return kept_plugin(study, function, Path(plain.path), operation, home)

    def _study(self, plain: PlainFunction) -> tuple[Function, FunctionStudy, list[str]]:
        selection = self._selection
        self._step(f"loading {plain.name}")
        function = load_function(plain)
        arguments = bind_examples(
            plain.name, function, self._examples, selection.settings, selection.varied
        )
        self._step(f"calling {plain.name}")
        study, notes = study_function(plain.name, function, arguments)
        files = [Path(each).name for each in selection.inputs if isinstance(each, str)]
        roles = []
        if len(set(files)) > 1 and len(files) == len(arguments.arrays):
            roles = [", ".join(map("{} is {}".format, arguments.arrays, files))]
        input_notes = condensed([*roles, *self._notes])
        study = replace(study, label=label_of(selection.inputs), input_notes=input_notes)
        return function, study, notes


def _located(plain: PlainFunction) -> PlainFunction:
    """Before its file has had a chance to change the working folder."""
    return replace(plain, path=plain.path and str(Path(plain.path).resolve()))
