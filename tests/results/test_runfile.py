"""Stored run files open whole, and damaged ones are refused with the cause."""

import csv
import io
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.results.csv_rows import write_csv
from kernelmatch.results.runfile import save

# The release that introduced each format version wrote these. Never regenerate them.
STORED = sorted((Path(__file__).parents[1] / "data").glob("run-version-*.json"))
PUBLISHED = sorted((Path(__file__).parents[2] / "results/published").glob("*.json"))


def contains(whole, part):
    """Later releases may add fields, but must keep every stored value."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def command_output(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def edited(tmp_path, change):
    document = json.loads(STORED[-1].read_text())
    change(document)
    (tmp_path / "run.json").write_text(json.dumps(document))
    return tmp_path / "run.json"


@pytest.mark.slow
@pytest.mark.parametrize("path", STORED + PUBLISHED, ids=lambda path: path.stem)
def test_a_stored_run_opens_whole(path, tmp_path):
    save(km.load(path), tmp_path / "again.json")
    assert contains(json.loads((tmp_path / "again.json").read_text()), json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.update(version=99), "newer than this kernelmatch"),
        (lambda run: run.pop("format"), "not a kernelmatch run file"),
        (lambda run: run["cases"][0].pop("status"), r"missing .*status.*cases\[0\]"),
        (lambda run: run["cases"][0].update(status="wrong"), "has times but did not run correctly"),
        (
            lambda run: run["cases"][0]["timings"]["kernel"].update(samples=["1"]),
            "Expected `float`",
        ),
        (lambda run: run["cases"][0]["timings"]["kernel"].update(samples=[]), "has no samples"),
        (lambda run: run.update(workloads=[]), "not listed"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, change, message):
    with pytest.raises(km.KernelmatchError, match=message):
        km.load(edited(tmp_path, change))


def test_a_truncated_file_is_refused(tmp_path):
    (tmp_path / "run.json").write_bytes(STORED[-1].read_bytes()[:500])
    with pytest.raises(km.KernelmatchError, match="truncated"):
        km.load(tmp_path / "run.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, text, encoding):
        path.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    (tmp_path / "run.json").write_text("old")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(km.KernelmatchError, match="No space left"):
        save(km.load(STORED[-1]), tmp_path / "run.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_formula_stays_text_in_csv(tmp_path):
    run = km.load(edited(tmp_path, lambda run: run["cases"][0].update(implementation="=1+1")))
    stream = io.StringIO()
    write_csv([run], stream)
    assert next(csv.DictReader(io.StringIO(stream.getvalue())))["implementation"] == "'=1+1"


def test_what_a_later_release_added_is_shown(tmp_path):
    def add_novelties(document):
        case = document["cases"][0]
        document["backends"].append(document["backends"][0] | {"name": "quantum"})
        timing = {"samples": [0.25], "flags": ["entangled"]}
        document["cases"].append(case | {"backend": "quantum", "timings": {"kernel": timing}})
        case["timings"]["teleport"] = timing
        for record in (*document["cases"], *document["workloads"]):
            record["size"] = "7 qubits"

    path = edited(tmp_path, add_novelties)
    frame = km.load(path).to_frame()
    assert set(frame["size"]) == {"7 qubits"} and "quantum" in set(frame.backend)
    assert frame[frame.scope == "teleport"].median_s.tolist() == [0.25]
    command_output("report", path, "--out", tmp_path / "page")
    page = (tmp_path / "page/index.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("quantum/", "teleport", "entangled", "7 qubits"))
    assert "teleport" in command_output("compare", path, path)
    assert "teleport" in command_output("export", path, "--format=pytest-benchmark")


def test_an_export_names_its_timer_and_describes_each_device():
    document = json.loads(command_output("export", STORED[-1], "--format=pytest-benchmark"))
    assert document["benchmarks"][0]["options"]["timer"] == "kernelmatch"
    device = document["machine_info"]["kernelmatch"]["numpy"]
    assert set(device) >= {"device", "is_gpu", "driver", "threads", "versions"}
