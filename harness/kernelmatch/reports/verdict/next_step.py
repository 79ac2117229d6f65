"""The command that a verdict ends with, for a shell or else for Python."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.text import join_names
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.through_apply import best_in_apply
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import Workload
from kernelmatch.results.tuned_configurations import tuned_configurations_of

# The command line's options, by the keywords of km.run and km.apply.
_FLAGS = {
    "sizes": "--size",
    "datasets": "--dataset",
    "implementations": "--implementation",
    "from_run": "--from",
}
_ONLY_FOR_RUNS = ("sizes", "datasets")
_ANY_FILE = Argument("text", "FILE")
"""The input of a run whose file has not recorded its arguments."""


@dataclass(frozen=True)
class NextStep:
    lead: str
    """Says what the user must supply, if anything."""
    command: str


def next_step(study: OperationSummary, decision: Decision | None) -> NextStep:
    if decision and decision.is_settled:
        return _adopt(study, decision)
    contests = [contest for contest in study.summaries if contest.run is study.primary.run]
    for contest in contests:
        for case in contest.cases:
            if case.status in FAULT_STATUSES and not case.automatic:
                purpose = f"once {case.id.short_name} is mended"
                return _step(
                    "verify", _untuned(contest), purpose, implementations=case.id.short_name
                )
    if not any(backend.device for backend in study.primary.run.backends):
        return NextStep("Next:", "kernelmatch doctor")
    return _step("run", _untuned(study.primary), "to time every library")


def _adopt(study: OperationSummary, decision: Decision) -> NextStep:
    entry, workload = decision.recommendation.entry, decision.summary.workload
    invocation = _invocation_of(decision.summary)
    if not tuned_configurations_of(decision.summary.run):
        invocation = _without(invocation, "from_run")
    named = {spec.name for spec in workload.inputs} & invocation.settings.keys()
    if invocation.inputs or named or not workload.inputs:
        return _on_own_data(decision, _without(invocation, *_ONLY_FOR_RUNS))
    if not study.sweep:
        return _step("run", _without(invocation, "sizes"), "to try other sizes", preset="sweep")
    # A dataset's options mean nothing to a file.
    settings = {k: v for k, v in invocation.settings.items() if k in workload.parameters}
    files = tuple(Argument("text", spec.name.upper()) for spec in workload.inputs)
    invocation = replace(_without(invocation, *_ONLY_FOR_RUNS), inputs=files, settings=settings)
    purpose = f"with your files in place of {join_names([file.value for file in files])}"
    return _step("apply", invocation, purpose, implementation=entry.name)


def _on_own_data(decision: Decision, invocation: Invocation) -> NextStep:
    """`apply` with what is fastest there. Where it loses the gain, a direct call keeps it."""
    entry, best = decision.recommendation.entry, best_in_apply(decision)
    if best is not entry and best is decision.ranking.numpy:
        # A kernel that is called directly knows nothing of holes.
        is_port = entry.name.endswith("/ported") and "nodata" not in invocation.options
        is_held = invocation.stages[0].kind == "variable"
        if is_port and invocation.is_function:
            return _write_kernels(invocation, decision.summary.workload)
        if invocation.is_on_arrays and invocation.is_function and is_held:
            arguments = [*map(_source, invocation.inputs)]
            arguments += [f"{k}={_source(value)}" for k, value in invocation.settings.items()]
            call = f"{invocation.stages[0].value}({', '.join(arguments)})"
            return NextStep("Next, go on calling it as it is:", call)
        if invocation.is_on_arrays:
            purpose = "keep to plain NumPy at this size, or try others"
            return _step("run", _without(invocation, "from_run"), purpose, preset="sweep")
    return _step("apply", invocation, implementation=best.name)


def _write_kernels(invocation: Invocation, workload: Workload) -> NextStep:
    """`new` takes only files, so whatever was given from Python gets the name of one."""
    (function,), inputs, settings = invocation.stages, invocation.inputs, dict(invocation.settings)
    arrays, needed = [spec.name for spec in workload.inputs], []
    if function.kind == "variable":
        function = Argument("text", f"FILE.py:{function.value}")
        needed.append("the function in FILE.py")
    if any(given.kind == "literal" for given in inputs):
        numbers = {k: Argument("text", str(v)) for k, v in workload.parameters.items()}
        inputs, settings = tuple(i for i in inputs if i.kind != "literal"), numbers | settings
    if any(given.kind == "variable" for given in (*inputs, *settings.values())):
        needed.append("the arrays saved")
    if any(given.kind == "variable" for given in inputs):
        inputs = tuple(Argument("text", f"{name}.npy") for name in arrays if name not in settings)
    for name in [name for name, value in settings.items() if value.kind == "variable"]:
        settings[name] = Argument("text", f"{name}.npy" if name in arrays else name.upper())
    if invocation.lacks_folders:
        needed.append("the files' folders put back")
    words = ["kernelmatch", "new", shlex.quote(invocation.kernels), "--from", _path(function.value)]
    words += _data_words("new", replace(invocation, inputs=inputs, settings=settings))
    lead = "Next, to get the kernel and call it directly"
    return NextStep(
        f"{lead}, with {join_names(needed)}:" if needed else f"{lead}:", " ".join(words)
    )


def _invocation_of(contest: WorkloadSummary) -> Invocation:
    workload = contest.workload
    return workload.invocation or Invocation((Argument("text", workload.operation),), (_ANY_FILE,))


def _untuned(contest: WorkloadSummary) -> Invocation:
    return _without(_invocation_of(contest), "from_run")


def _without(invocation: Invocation, *options: str) -> Invocation:
    kept = {name: value for name, value in invocation.options.items() if name not in options}
    return replace(invocation, options=kept)


def _step(verb: str, invocation: Invocation, purpose: str = "", **more: str) -> NextStep:
    clauses = ["Next", purpose]
    if any(file is _ANY_FILE for file in invocation.inputs):
        clauses.append("with your FILE and the path of any function or plug-in")
    if invocation.lacks_folders:
        clauses.append("with the files' folders put back")
    variables = [a.value.lstrip("*") for a in invocation.arguments if a.kind == "variable"]
    if variables:
        clauses.append(f"with your {join_names(list(dict.fromkeys(variables)), 9)}")
    options = invocation.options | {name: Argument("text", text) for name, text in more.items()}
    if invocation.is_python:
        command = _in_python(verb, invocation, options)
    else:
        command = " ".join(_shell_words(verb, invocation, options))
    return NextStep(f"{', '.join(filter(None, clauses))}:", command)


def _shell_words(
    verb: str, invocation: Invocation, options: Mapping[str, Argument]
) -> Iterator[str]:
    yield from (
        "kernelmatch",
        verb,
        _path(STAGE_SEPARATOR.join(stage.value for stage in invocation.stages)),
    )
    for plugin in invocation.plugins:
        yield from ("--plugin", _path(plugin.value))
    yield from _data_words(verb, invocation)
    if verb == "apply":
        yield from ("--out", _path(invocation.out))
    for name, value in options.items():
        yield from (_FLAGS.get(name, f"--{name}"), shlex.quote(value.value))


def _data_words(verb: str, invocation: Invocation) -> Iterator[str]:
    for place, file in enumerate(invocation.inputs):
        if not place:
            yield "--input"
        if file.kind == "pattern":
            start, _, end = file.value.rpartition("*")
            yield f"{start and _path(start)}*{end and shlex.quote(end)}"
        else:
            # `run` would take a later file without a dot or a slash for an operation.
            is_bare = place and verb != "apply" and not re.search(r"[./]", file.value)
            yield _path(f"./{file.value}" if is_bare else file.value)
    for name, value in invocation.settings.items():
        yield from ("--param", shlex.quote(f"{name}={value.value}"))


def _path(text: str) -> str:
    """A name that starts with a hyphen would be read as an option."""
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def _in_python(verb: str, invocation: Invocation, options: Mapping[str, Argument]) -> str:
    stages = [*map(_source, invocation.stages)]
    arguments = [f"km.chain({', '.join(stages)})" if stages[1:] else stages[0]]
    inputs = [*map(_source, invocation.inputs)]
    settings = {name: _source(value) for name, value in invocation.settings.items()}
    keywords: dict[str, str] = {}
    if verb == "apply":
        arguments += inputs
        keywords |= settings
    else:
        if inputs:
            keywords["inputs"] = f"[{', '.join(inputs)}]"
        if settings:
            keywords["parameters"] = f"dict({', '.join(map('='.join, settings.items()))})"
    if invocation.plugins:
        keywords["plugins"] = f"[{', '.join(map(_source, invocation.plugins))}]"
    keywords |= {name: _source(value) for name, value in options.items()}
    return f"km.{verb}({', '.join([*arguments, *map('='.join, keywords.items())])})"


def _source(argument: Argument) -> str:
    return repr(argument.value) if argument.kind in ("text", "pattern") else argument.value
