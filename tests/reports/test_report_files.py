"""A report's files are complete and reproducible, and replace nobody else's."""

import csv
import json
import re

import pytest
from awkward_runs import SCRIPT, marked_up_run, partial_runs
from made_up_runs import CHAIN, case, chain_run, made_up_run
from markdown_it import MarkdownIt

import kernelmatch as km
from kernelmatch.cli.report import report
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.reports import build
from kernelmatch.reports.build import write_report
from kernelmatch.results.runfile import save

PARTIAL_RUNS = partial_runs()


def tiny_run(*operations, **options):
    return made_up_run(
        [case(f"{name}/numpy/plain", roundtrip=1e-3) for name in operations], **options
    )


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_command_writes_the_same_files_from_the_same_run(tmp_path, capsys):
    save(tiny_run("log10"), tmp_path / "run.json")
    for name in ("one", "two"):
        report([tmp_path / "run.json"], tmp_path / name)
    assert str(tmp_path / "one" / "index.html") in capsys.readouterr().out
    files = contents(tmp_path / "one")
    assert files == contents(tmp_path / "two")
    links = set(re.findall(r'<a href="([^#"]+)"', files["index.html"].decode()))
    assert links == {"results.csv", "charts/log10-speedup.svg", "charts/log10-speedup.png"}
    assert links | {"summary.md"} <= files.keys()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: '{"benchmarks": []}', "not a kernelmatch run file"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "upgrade kernelmatch"),
    ],
)
def test_a_bad_run_file_is_named_and_nothing_is_written(tmp_path, spoil, message):
    good, bad = tmp_path / "good.json", tmp_path / "bad.json"
    save(tiny_run("log10"), good)
    bad.write_text(spoil(good.read_text()))
    with pytest.raises(KernelmatchError, match=f"bad.json.*{message}"):
        report([good, bad], tmp_path / "report")
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize("name", ["index.html", "summary.md", "results.csv"])
def test_someone_elses_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(KernelmatchError, match="would be overwritten"):
        write_report([tiny_run("log10")], tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(KernelmatchError, match="file"):
            write_report([tiny_run()], folder)


def test_only_untouched_charts_of_an_earlier_report_are_removed(tmp_path):
    write_report([tiny_run("old")], tmp_path)
    (tmp_path / "charts" / "old-speedup.svg").write_text("edited for a paper")
    (tmp_path / "charts" / "mine.png").write_text("mine")
    write_report([tiny_run("new")], tmp_path)
    assert {path.name for path in (tmp_path / "charts").glob("*g")} == {
        "old-speedup.svg",
        "mine.png",
        "new-speedup.svg",
        "new-speedup.png",
    }


def test_names_that_make_the_same_file_name_keep_separate_charts(tmp_path):
    write_report([tiny_run("Blur", "blur")], tmp_path)
    assert "Blur:" in (tmp_path / "charts" / "blur-speedup.svg").read_text(encoding="utf-8")
    assert "blur:" in (tmp_path / "charts" / "blur-speedup-2.svg").read_text(encoding="utf-8")


@pytest.fixture
def without_charts(monkeypatch):
    monkeypatch.setattr(build, "draw_charts", lambda machines: [])


def test_text_stays_text_in_markdown_and_csv(tmp_path, without_charts):
    write_report([marked_up_run()], tmp_path)
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    html = MarkdownIt("commonmark").enable("table").render(summary)
    assert "&lt;script&gt;alert(1)&lt;\\script&gt;" in html
    assert "<td>cupy/$\\nosuch{x$ [red]a|b</td>" in html
    assert not re.search("<(script|img|b|em|a)[ >]", html)
    with (tmp_path / "results.csv").open(encoding="utf-8") as stream:
        *_, wrong = csv.DictReader(stream)
    assert (wrong["operation"], wrong["implementation"], wrong["median_s"]) == (SCRIPT, "'=1+1", "")


def test_a_chains_decision_and_stages_are_in_each_form(tmp_path, without_charts, capsys):
    save(chain_run(), tmp_path / "run.json")
    for verbose in (False, True):
        report([tmp_path / "run.json"], tmp_path, verbose)
        printed = capsys.readouterr().out
        assert f"{CHAIN}: Use the GPU, with cupy/tuned in km.apply" in printed
        assert ("Compile cost" in printed) == verbose
    run = km.load(tmp_path / "run.json")
    texts = [(tmp_path / name).read_text(encoding="utf-8") for name in ("index.html", "summary.md")]
    for text in (*texts, run._repr_html_(), run.summary(verbose=True)):
        for wanted in (
            "compile time decided",
            "Reading alone takes 350 ms",
            "1.00 ms (33%)",
            "Compile cost",
        ):
            assert wanted in text
    assert "Compile cost" not in run.summary()


def test_every_partial_run_has_a_page_alone_and_beside_the_others(tmp_path, without_charts):
    for runs in (*([run] for run in PARTIAL_RUNS.values()), list(PARTIAL_RUNS.values())):
        page = write_report(runs, tmp_path).read_text(encoding="utf-8")
        assert ('class="answer"' in page) == any(run.cases for run in runs)
        assert ("3 is not 4" in page) == (PARTIAL_RUNS["all wrong"] in runs)
        assert not re.search(r"\b(None|nan)\b", page)
