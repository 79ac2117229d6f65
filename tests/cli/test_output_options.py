"""--out, --json and --markdown never damage a file of another kind."""

import shutil
from pathlib import Path

import pytest
from real_command import refusal_of, write_plugin
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.cli.compare import check_output_paths
from kernelmatch.results.runfile import require_writable

RUN_FILE = Path(__file__).parents[1] / "data/run-version-1.json"
CONTENTS = {
    "run": RUN_FILE.read_text(),
    "comparison": '{"format": "kernelmatch-comparison", "version": 1}',
    "settings": '{"name": "mine"}',
    "list": "[1, 2]",
    "text": "Notes {and more}",
    "empty": "",
}
CHECKS = {
    "--out": (require_writable, {"run", "empty"}),
    "--json": (lambda path: check_output_paths(None, path), {"comparison", "empty"}),
    "--markdown": (lambda path: check_output_paths(path, None), {"list", "text", "empty"}),
}


@pytest.mark.parametrize("flag", CHECKS)
@pytest.mark.parametrize("content", CONTENTS)
def test_an_output_takes_only_the_place_of_its_own_kind(tmp_path, flag, content):
    (path := tmp_path / "x.json").write_text(CONTENTS[content])
    check, allowed = CHECKS[flag]
    if content in allowed:
        check(path)
    else:
        with pytest.raises(km.KernelmatchError, match=f"{flag} would"):
            check(path)


def test_out_never_replaces_another_kind_of_file(tmp_path):
    plugin = write_plugin(tmp_path)
    before = plugin.read_text()
    assert "not a run file" in refusal_of("run --plugin mine.py --out mine.py", tmp_path)
    assert plugin.read_text() == before


def test_the_commands_and_python_overwrite_only_their_own_kind_of_file(tmp_path):
    (other := tmp_path / "package.json").write_text(CONTENTS["settings"])
    with pytest.raises(km.KernelmatchError, match="not a run file"):
        km.run("log10", out=other)
    assert "not a run file" in refusal_of("verify --out package.json", tmp_path)
    assert other.read_text() == CONTENTS["settings"]
    shutil.copy(RUN_FILE, tmp_path / "third.json")
    shutil.copy(RUN_FILE, tmp_path / "run.json")
    assert "--json would" in refusal_of("compare run.json run.json --json third.json", tmp_path)
    for _ in range(2):
        args = [
            "compare",
            str(RUN_FILE),
            str(RUN_FILE),
            "--json",
            str(tmp_path / "comparison.json"),
        ]
        assert CliRunner().invoke(app, args).exit_code == 0
    assert (tmp_path / "third.json").read_bytes() == RUN_FILE.read_bytes()
