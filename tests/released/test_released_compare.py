"""`kernelmatch compare`, on a frozen run and edited copies of it."""

import json

import pytest
from as_released import ONE_SIZE, TWO_SIZES, in_process, read_comparison, read_json, values
from real_command import kernelmatch


@pytest.fixture
def compare(tmp_path):
    (tmp_path / ".git").mkdir()  # The search for thresholds stops here.

    def command(old, new, *more, is_real=False):
        (tmp_path / "new.json").write_text(json.dumps(new), encoding="utf-8")
        arguments = "compare", old, "new.json", "--json", "c.json", *more
        if is_real:
            status = kernelmatch(*arguments, cwd=tmp_path).returncode
        else:
            status = in_process(*arguments, cwd=tmp_path).exit_code
        document = read_comparison(tmp_path / "c.json", "compare")
        return (status, document["outcome"]), document["cases"]

    return command


def slowed(path, **factors):
    run = read_json(path)
    for case in run["cases"]:
        for timing in case["timings"].values():
            factor = factors.get(case["implementation"], 1)
            timing["samples"] = [factor * sample for sample in timing["samples"]]
    return run


def test_verdicts_on_times(compare):
    new = slowed(TWO_SIZES, plain=2, for_small=0.5, for_large=1.1)
    result, cases = compare(TWO_SIZES, new)
    assert result == (1, "failed")
    assert values([case for case in cases if case["size"] == "8x8"], "name", "verdict") == {
        ("scale/numpy/plain", "slower"),
        ("scale/numpy/for_small", "faster"),
        ("scale/numpy/for_large", "inconclusive"),
        ("scale/numpy/wrong_when_large", "same"),
        ("scale/numpy/raises", "skipped"),
        ("scale/cupy/library", "skipped"),
    }
    assert values(cases, "threshold_percent") == {5, None}
    slower = [case for case in cases if case["verdict"] == "slower"]
    assert [case["ratio"] for case in slower] == pytest.approx([2] * 4)


def test_verdicts_without_times(compare):
    new = read_json(TWO_SIZES)
    plain, for_small, for_large, _, raises = new["cases"][:5]
    raises.update(status="ok", reason="", timings=plain["timings"])
    for_small.update(status="wrong", timings={})
    for_large.update(implementation="renamed")
    result, cases = compare(TWO_SIZES, new)
    assert result == (1, "failed")
    assert values(cases, "implementation", "verdict", "ratio") >= {
        ("raises", "fixed", None),
        ("for_small", "broken", None),
        ("for_large", "removed", None),
        ("renamed", "added", None),
    }


def test_thresholds_come_from_pyproject_unless_given(compare, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        "[tool.kernelmatch]\nthreshold = 8\nscopes = { kernel = 2 }\n"
        "[tool.kernelmatch.operations.scale]\nscopes = { roundtrip = 15 }\n"
        "[tool.kernelmatch.operations.log10]\nthreshold = 3\n"
    )
    result, cases = compare(ONE_SIZE, read_json(ONE_SIZE))
    assert result == (0, "passed")
    wanted = {("kernel", 2), ("resident", 8), ("roundtrip", 15)}
    assert values(cases, "scope", "threshold_percent") >= wanted
    result, cases = compare(ONE_SIZE, slowed(ONE_SIZE, plain=2), "--threshold", "150")
    assert result == (0, "passed")
    assert values(cases, "threshold_percent") == {150, None}


@pytest.mark.slow
def test_another_machine_exits_2_unless_forced_and_markdown_is_appended(compare, tmp_path):
    new = read_json(ONE_SIZE)
    new["environment"]["cpu"] = "Another"
    assert compare(ONE_SIZE, new, is_real=True)[0] == (2, "error")
    (summary := tmp_path / "summary.md").write_text("Earlier\n")
    assert compare(ONE_SIZE, new, "--force", "--markdown", summary)[0] == (0, "passed")
    text = summary.read_text(encoding="utf-8")
    assert text.startswith("Earlier\n")
    assert "plain" in text
