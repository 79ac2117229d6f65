"""The line that shows a case's result as soon as it is known."""

from kernelmatch.core.scopes import RESIDENT, ROUNDTRIP, scope_named
from kernelmatch.core.text import one_line
from kernelmatch.core.units import format_seconds
from kernelmatch.results.records import Case
from kernelmatch.results.statistics import summarise

_MAX_REASON_CHARACTERS = 160


def describe_result(case: Case) -> str:
    line = f"{case.id} {case.workload_id.data_label} {case.size}: {case.status}"
    if reason := one_line(case.reason):
        is_long = len(reason) > _MAX_REASON_CHARACTERS
        return f"{line}, {reason[:_MAX_REASON_CHARACTERS]}{'...' if is_long else ''}"
    scopes = [scope for scope in (RESIDENT, ROUNDTRIP) if scope in case.timings]
    shown = []
    for scope in scopes or list(case.timings)[:1]:
        # On a CPU, one timing serves for both.
        if (timing := case.timings[scope]) not in shown:
            shown.append(timing)
            label = "a call" if scope == RESIDENT else scope_named(scope).heading
            line += f", {format_seconds(summarise(timing.samples).median)} {label}"
    return line
