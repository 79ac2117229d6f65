"""A run file holds no value of the user's data, though the run that made it can show them."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.measuring.recorder import Recorder
from kernelmatch.results.redaction import redact_numbers

MARK = "73519"
X = np.full((12, 20), float(MARK), np.float32) + np.arange(20, dtype=np.float32) / 32
PNG = "iVBORw0KGgo"
PLUGIN = """
import numpy as np
import kernelmatch as km

DATA = np.load(__file__.replace("mine.py", "x.npy"))

def make(shape, rng):
    return np.resize(DATA, shape) + rng.random(shape, np.float32) / 8

def doubts(x):
    yield "x", f"it reaches {x.max()}"

@km.operation(inputs=make, derive=lambda x: {"top": float(x.max())}, doubts=doubts)
def lifted(x, *, top, weights=DATA[0]):
    return x + np.float32(top % 1)

@km.operation(inputs=make)
def peak(x):
    return x.max()

@km.implementation("peak", backend="numpy", name="plain", returns=True)
def highest(device):
    return np.max

@km.implementation("lifted", backend="numpy", returns=True)
def plain(device):
    return lifted.reference

@km.implementation("lifted", backend="numpy", returns=True)
def wrong(device):
    return lambda x, top, weights: -x

@km.implementation("lifted", backend="numpy")
def noisy(device):
    def kernel(out, x, top, weights):
        print(x)
        raise ValueError(f"cannot take {x[0, 0]}")
    return kernel
"""


@pytest.fixture
def every_save(monkeypatch):
    """Collect the file's text after each save, which is what an interruption would leave."""
    texts, save = [], Recorder.save

    def save_and_read(recorder):
        save(recorder)
        texts.append(recorder.path.read_text())

    monkeypatch.setattr(Recorder, "save", save_and_read)
    return texts


def words_in(text):
    """Return a run file without its numbers, which are only times and sizes."""
    return json.dumps(json.loads(text, parse_float=lambda _: 0, parse_int=lambda _: 0))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "plug-in"])
def test_no_save_holds_a_preview_or_a_value(source, tmp_path, every_save):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "mine.py").write_text(PLUGIN)
    data = {"inputs": tmp_path / "x.npy"} if source == "file" else {"sizes": X.shape}
    out = tmp_path / "run.json"
    run = km.verify("lifted", "peak", plugins=tmp_path / "mine.py", out=out, **data)
    assert [case.status for case in run.cases] == ["ok", "wrong", "failed", "ok"]
    assert len(every_save) > 2
    assert not [text for text in every_save if MARK in words_in(text) or PNG in text]
    assert run.pictures and all(MARK in case.reason for case in run.cases[1:3])
    assert MARK in run.workloads[1].reference_text
    stored = km.load(out)
    assert "got #, wanted #" in stored.cases[1].reason
    assert "ValueError: cannot take # (mine.py, line" in stored.cases[2].reason
    if source == "file":
        assert PNG in run.report(tmp_path / "own").read_text("utf-8")


@pytest.mark.slow
def test_a_function_is_private_and_built_in_data_is_not(tmp_path):
    def offset(x):
        return x + X[0, 0]

    km.verify(
        offset, "log10", sizes="9x7", implementations="numpy/plain", out=tmp_path / "run.json"
    )
    run = km.load(tmp_path / "run.json")
    shown = {
        workload.operation: workload.reference_picture in run.pictures for workload in run.workloads
    }
    assert shown == {"log10": True, "offset": False}


@pytest.mark.slow
def test_arrays_given_to_a_built_in_are_private(tmp_path):
    run = km.verify("log10", inputs=X, implementations="numpy/plain", out=tmp_path / "run.json")
    assert run.pictures and PNG not in (tmp_path / "run.json").read_text()


@pytest.mark.slow
def test_a_port_with_elements_of_an_array_keeps_no_source(tmp_path):
    pytest.importorskip("numba")
    row, pair = X[0], tuple(X[0, :2].tolist())

    def from_array(x, weights=row):
        return np.sqrt(x) * weights[0]

    def from_tuple(x, weights=pair):
        return np.sqrt(x) * weights[0]

    def scaled(x, gain=2.0):
        return np.sqrt(x) * gain

    out = tmp_path / "run.json"
    run = km.verify(
        from_array, from_tuple, scaled, sizes="9x7", implementations="numba-cpu/ported", out=out
    )
    assert run.ok and all(MARK in port.sources[0].text for port in run.implementations[:2])
    assert MARK not in words_in(out.read_text())
    assert km.load(out).implementations[2] == run.implementations[2]


@dataclass
class Holder:
    array: np.ndarray


@pytest.mark.parametrize(
    "holding", [np.array, np.ndarray.tolist, Holder, lambda x: (1, x), lambda x: {"a": [x]}]
)
def test_an_array_parameter_is_told_from_others_without_its_values(holding):
    one, same, other = (describe_value(holding(row)) for row in (X[0], X[0].copy(), X[0] + 1))
    assert one == same != other and MARK not in one


@pytest.mark.parametrize("value", [3, 2.5, np.float32(2), None, "a[b]", (3, 3), np.dtype("f4")])
def test_other_parameters_are_shown(value):
    assert describe_value(value) == str(value)


@pytest.mark.parametrize(
    ("message", "stored"),
    [
        (
            "on 00.fits at 8x8: 3 of 64 elements; worst at [1, 2]: got -1.5e-07, wanted nan.",
            "on 00.fits at 8x8: 3 of 64 elements; worst at [1, 2]: got #, wanted #.",
        ),
        ("got (1.5-2.25j), wanted True", "got (##j), wanted #"),
        ("tensor([1.e-05, 27., -inf], dtype=float32)", "tensor([#, #., #], dtype=float32)"),
        ("it is 293.15K, or 7mm", "it is #K, or #mm"),
        ("mine.py, line 5: return x * 2\n12", "mine.py, line 5: return x * 2\n#"),
        ("k.cl:12:5: error, after 120 s", "k.cl:12:5: error, after 120 s"),
    ],
)
def test_a_message_keeps_its_places_and_loses_its_values(message, stored):
    assert redact_numbers(message) == stored
