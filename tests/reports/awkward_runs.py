"""These made-up runs lack something, or hold text that could be taken for markup."""

import dataclasses

from made_up_runs import case, made_up_run, modelled_run, picture, timing

from kernelmatch.core.scopes import SCOPES
from kernelmatch.results.records import SourceFile

SCRIPT = "<script>alert(1)<\\script>"
CLOSER = "</pre></script><img src=x onerror=alert(2)>"
FORMULA = r"$\nosuch{x$ [red]a|b"


def marked_up_run():
    """Return a run with HTML, TeX, Markdown and terminal codes wherever a user's text can be."""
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
    """Return, by name, what --scope, --backend, verify, faults and Ctrl-C leave of a run."""

    def partial_run(
        keep_case=lambda case: True, keep_scope=lambda scope: True, change=None, **fields
    ):
        run = modelled_run("sweep", operations=("log10",), **fields)
        run.cases = [
            dataclasses.replace(
                modelled,
                timings={scope: t for scope, t in modelled.timings.items() if keep_scope(scope)},
                **(change or {}),
            )
            for modelled in run.cases
            if keep_case(modelled)
        ]
        return run

    def keep_nothing(_):
        return False

    return {
        **{f"only {name}": partial_run(keep_scope=name.__eq__) for name in SCOPES},
        "no numpy": partial_run(lambda tried: tried.backend != "numpy"),
        "only numpy": partial_run(lambda tried: tried.backend == "numpy"),
        "only cupy": partial_run(lambda tried: tried.backend == "cupy"),
        "no gpu": partial_run(gpu=None),
        "verify": partial_run(keep_scope=keep_nothing, command="verify"),
        "all wrong": partial_run(
            keep_scope=keep_nothing, change={"status": "wrong", "reason": "3 is not 4"}
        ),
        "no cases": partial_run(keep_nothing, complete=False),
    }
