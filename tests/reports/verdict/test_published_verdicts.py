"""The verdicts on the published runs are short, and the README quotes one exactly."""

from pathlib import Path

from verdict_helpers import (
    lines_of,
    verdict_of_run,
)

from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.runfile import load


def test_every_published_verdict_is_a_few_short_lines():
    runs = [load(path) for path in Path(__file__).parents[3].glob("results/published/*.json")]
    verdicts = [
        verdict for machine in group_by_machine(runs) for verdict in build_verdicts(machine)
    ]
    assert len(verdicts) > 9
    for verdict in verdicts:
        assert 2 <= len(verdict.reasons) <= 6 and max(map(len, lines_of(verdict))) <= 100


def test_the_readme_quotes_the_published_verdict():
    root = Path(__file__).parents[3]
    verdict = verdict_of_run(load(root / "results/published/h100-ndvi.json"))
    assert "\n  ".join(lines_of(verdict)) in (root / "README.md").read_text("utf-8")
