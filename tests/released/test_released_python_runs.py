"""`km.run` and `km.verify`, with each keyword as one value and as a list."""

import contextlib
import io

import numpy as np
import pandas as pd
import pytest
from as_released import COLUMNS, SCALE, SCOPES, read_json, values

import kernelmatch as km


def rows(run, *columns):
    return values(run.to_frame().to_dict("records"), *columns)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("python") / "run.json"


@pytest.fixture(scope="module")
def timed(saved):
    return km.run(
        "scale",
        backends=["numpy"],
        implementations=["plain", "numpy/for_small"],
        plugins=[SCALE],
        datasets=["ramp"],
        sizes=["8x9", (7, 5)],
        preset="sweep",
        parameters={"factor": 3, "top": 0.5},
        device="cpu",
        scopes=SCOPES[:-1],
        timeout=300,
        out=str(saved),
    )


@pytest.mark.slow
def test_run_takes_lists(timed, saved):
    assert isinstance(timed, km.Run)
    assert timed.ok is True
    assert rows(timed, "operation", "backend", "dataset") == {("scale", "numpy", "ramp")}
    assert rows(timed, "implementation") == {"plain", "for_small"}
    assert rows(timed, "size") == {"8x9", "7x5"}
    assert rows(timed, "scope") == set(SCOPES) - {"upload", "download", "first_call"}
    document = read_json(saved)
    assert document["preset"] == "sweep"
    assert float(document["workloads"][0]["parameters"]["factor"]) == 3


@pytest.mark.slow
def test_a_saved_run_loads_as_it_was_returned(timed, saved):
    assert list(timed.to_frame().columns[: len(COLUMNS)]) == COLUMNS
    pd.testing.assert_frame_equal(km.load(saved).to_frame(), timed.to_frame())


@pytest.mark.slow
def test_run_takes_single_values_and_neither_prints_nor_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        run = km.run(
            "scale",
            backends="numpy",
            implementations="scale/numpy/plain",
            plugins=str(SCALE),
            inputs=np.linspace(0, 1, 30).reshape(5, 6),
            sizes=(10, 12),
            device=0,
            scopes="kernel",
            out=None,
        )
    assert rows(run, "implementation", "dataset", "size", "scope", "status") == {
        ("plain", "arrays", "10x12", "kernel", "ok")
    }
    assert (printed.getvalue(), list(tmp_path.iterdir())) == ("", [])


@pytest.mark.slow
def test_verify_takes_decorated_functions_and_reports_a_wrong_one():
    @km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
    def negate(x):
        return -x

    @km.implementation(negate, backend="numpy")
    def right(device):
        return lambda out, x: np.negative(x, out=out)

    @km.implementation(negate, backend="numpy")
    def wrong(device):
        return lambda out, x: np.positive(x, out=out)

    @km.dataset(negate)
    def ones(shape, rng):
        return np.ones(shape, np.float32)

    run = km.verify(negate, [right, wrong], ones, datasets="ones", sizes="4x6", device=None)
    assert isinstance(run, km.Run)
    assert run.ok is False
    assert rows(run, "implementation", "status") == {("right", "ok"), ("wrong", "wrong")}
    assert rows(run, "dataset", "size", "scope") == {("ones", "4x6", "")}


@pytest.mark.slow
def test_verify_takes_a_list_of_paths(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((5, 6), np.float32))
    inputs = [str(path), path, path, path]
    run = km.verify("calibrate", backends="numpy", implementations="plain", inputs=inputs)
    assert rows(run, "size", "status") == {("5x6", "ok")}


@pytest.mark.slow
def test_verify_takes_a_list_of_arrays():
    inputs = [np.ones((5, 6), np.uint8), np.zeros((5, 6), np.uint8)]
    run = km.verify("most_saturated", implementations="numpy/plain", inputs=inputs)
    assert rows(run, "dataset", "size", "status") == {("arrays", "5x6", "ok")}


@pytest.mark.parametrize("call", ["run", "verify"])
@pytest.mark.parametrize(
    "options",
    [
        {"backends": "no-such"},
        {"scopes": "no-such"},
        {"preset": "no-such"},
        {"sizes": "large"},
        {"timeout": -1},
    ],
    ids=str,
)
def test_bad_input_raises_the_public_error(call, options):
    with pytest.raises(km.KernelmatchError):
        getattr(km, call)("log10", **options)
