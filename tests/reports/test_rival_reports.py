"""Tables and verdicts for rivals, on made-up times."""

from dataclasses import replace

from made_up_runs import case, made_up_run

import kernelmatch as km
from kernelmatch.results import runfile
from kernelmatch.results.invocation import Argument, Invocation


def with_rivals(*cases):
    run = made_up_run(cases)
    run.implementations = [
        replace(own, is_rival=own.name != "plain", gpu_library="pycuda" * (own.name == "wrapper"))
        for own in run.implementations
    ]
    invocation = Invocation((Argument("variable", "f"),), (Argument("variable", "x"),))
    run.workloads = [replace(workload, invocation=invocation) for workload in run.workloads]
    return km.Run(**vars(run))


def test_a_winning_rival_is_called_directly():
    text = with_rivals(case("numpy/plain", 1.0), case("cupy/on_gpu", 0.1)).summary()
    assert "Use the GPU, with cupy/on_gpu" in text and "km.apply" not in text.split("log10:")[1]
    assert text.endswith("call your own cupy/on_gpu on the arrays of cupy:\n    on_gpu(x)\n")


def test_a_rival_that_opens_its_own_device_is_shown_as_neither_cpu_nor_gpu(tmp_path):
    runfile.save(with_rivals(case("numpy/plain", 1.0), case("numpy/wrapper", 0.1)), tmp_path / "r")
    run = km.load(tmp_path / "r")
    assert "Use numpy/wrapper, which calls pycuda: 10x as fast as numpy/plain." in run.summary()
    assert "Best CPU time: 1.00 s" in run.summary()
    kinds = run.to_frame().groupby("implementation").device_kind.first()
    assert kinds.to_dict() == {"plain": "cpu", "wrapper": "unknown"}


def test_one_table_has_each_size_and_a_gpus_times_with_and_without_transfer(tmp_path):
    run = with_rivals(
        *(case("numpy/plain", n / 8, size=f"{n}x{n}") for n in (8, 16)),
        case("cupy/on_gpu", size="8x8", resident=0.01, roundtrip_staged=0.5),
        case("cupy/on_gpu", size="16x16", status="unavailable", reason="out of memory"),
    )
    rows = [" ".join(line.split()) for line in run.summary().splitlines()]
    assert "cupy/on_gpu GPU resident (100x) 10.0 ms unavailable" in rows
    assert "cupy/on_gpu GPU +staged (2.0x) 500 ms unavailable" in rows
    page = run.report(tmp_path)
    assert "(100x) 10.0 ms" in page.read_text() and (tmp_path / "charts/log10-rivals.png").exists()
