"""Thresholds come from the option or the nearest pyproject.toml, and bad ones are named."""

import pytest
from timed_plugins import write

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.regression.thresholds import find_thresholds

SETTINGS = """
[tool.kernelmatch]
threshold = 8
scopes = { kernel = 1.5 }

[tool.kernelmatch.operations.hsv]
threshold = 3
scopes = { roundtrip = 20 }
"""


def test_the_most_specific_threshold_counts_and_the_flag_beats_all(tmp_path):
    write(tmp_path, {"pyproject.toml": SETTINGS, "inner/pyproject.toml": "[project]"})
    keys = [("log10", "resident"), ("log10", "kernel"), ("hsv", "kernel"), ("hsv", "roundtrip")]
    for given, wanted in ((None, [8, 1.5, 3, 20]), (2.0, [2] * 4)):
        thresholds = find_thresholds(given, tmp_path / "inner")
        assert [thresholds.percent_for(*key) for key in keys] == wanted


def test_settings_outside_the_repository_do_not_count(tmp_path):
    write(tmp_path, {"pyproject.toml": SETTINGS, "inner/.git": ""})
    assert find_thresholds(None, tmp_path / "inner").percent_for("log10", "kernel") == 5


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("treshold = 5", "did you mean threshold"),
        ("threshold = '5%'", "percentage above 0"),
        ("threshold = true", "percentage above 0"),
        ("threshold = nan", "percentage above 0"),
        ("threshold = 0", "percentage above 0"),
        ("scopes.kernal = 1", "did you mean kernel"),
        ("operations.hsv = 3", "operations.hsv is 3; make it a table"),
        ("threshold = ", "cannot read"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, words):
    write(tmp_path, {"pyproject.toml": f"[tool.kernelmatch]\n{line}\n"})
    with pytest.raises(KernelmatchError, match=words):
        find_thresholds(None, tmp_path)
