"""Runs that lack something, or hold text that could be taken for markup."""

import dataclasses

from made_up_runs import case, made_up_run, modelled_run, picture, timing

from kernelmatch.core.scopes import SCOPES
from kernelmatch.results.records import SourceFile

SCRIPT = "<script>alert(1)<\\script>"
CLOSER = "</pre></script><img src=x onerror=alert(2)>"
FORMULA = r"$\nosuch{x$ [red]a|b"


def marked_up_run():
    where = {"dataset": "=1+1 星"}
    seconds = {"upload": 1e-3, "download": 1e-3, "first_call": 0.5}
    run = made_up_run(
        [
            case(f"{SCRIPT}/numpy/plain", 16e-3, **where),
            case(f"{SCRIPT}/cupy/{FORMULA}", 1e-3, **where, **seconds),
            case(f"{SCRIPT}/opencv/{'long' * 40}", timing(2e-3, flags=("noisy",)), **where),
            case(
                f"{SCRIPT}/pycuda/=1+1",
                status="wrong",
                reason=f"got 3, wanted 4 {CLOSER}",
                detail=f"line 7: \x1b[2J[/bold] {CLOSER}",
                result_picture="1",
                difference_picture="2",
                **where,
            ),
        ],
        gpu="Card <b>'$1$\"",
        notes=[f"a run's note {CLOSER}"],
    )
    picture(run, 1), picture(run, 2)
    run.pictures["bad"] = '"/><script>alert(3)</script>'
    run.workloads[0] = dataclasses.replace(
        run.workloads[0], input_picture="bad", reference_text=CLOSER, notes=("tiled \ud800",)
    )
    sources = (SourceFile(CLOSER, CLOSER),)
    run.implementations = [dataclasses.replace(i, sources=sources) for i in run.implementations]
    return run


def partial_runs():
    """By name: what `--scope`, `--backend`, `verify`, faults and interruptions leave of a run."""

    def cut(keep_case=lambda case: True, keep_scope=lambda scope: True, change=None, **fields):
        run = modelled_run("sweep", operations=("log10",), **fields)
        run.cases = [
            dataclasses.replace(
                each,
                timings={scope: t for scope, t in each.timings.items() if keep_scope(scope)},
                **(change or {}),
            )
            for each in run.cases
            if keep_case(each)
        ]
        return run

    def none(_):
        return False

    return {
        **{f"only {name}": cut(keep_scope=name.__eq__) for name in SCOPES},
        "no numpy": cut(lambda each: each.backend != "numpy"),
        "only numpy": cut(lambda each: each.backend == "numpy"),
        "only cupy": cut(lambda each: each.backend == "cupy"),
        "no gpu": cut(gpu=None),
        "verify": cut(keep_scope=none, command="verify"),
        "all wrong": cut(keep_scope=none, change={"status": "wrong", "reason": "3 is not 4"}),
        "no cases": cut(none, complete=False),
    }
