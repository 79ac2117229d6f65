"""A run file with a number that no run could produce is refused as damaged."""

import json
from pathlib import Path

import pytest

import kernelmatch as km

RUN_FILE = Path(__file__).parents[1] / "data/run-version-1.json"


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("cases", 0, "timings", "kernel", "samples"), [1e308, 1e308]),
        (("cases", 0, "timings", "kernel", "samples"), [5e-324]),
        (("cases", 0, "timings", "kernel", "samples"), [1, float("nan")]),
        (("workloads", 0, "bytes_moved"), 10**400),
        (("workloads", 0, "output", "shape"), [-1]),
        (("environment", "memory_bytes"), 10**400),
        (("elapsed_s",), float("inf")),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_absurd_number_is_refused_as_damage(tmp_path, keys, value):
    part = document = json.loads(RUN_FILE.read_text())
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(km.KernelmatchError, match="is damaged"):
        km.load(tmp_path / "run.json")
