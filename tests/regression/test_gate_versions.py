"""The gate finds the base's code from a git ref or a path, and refuses anything else."""

import os
from pathlib import Path

import pytest
from timed_plugins import commit, git, write

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.selection import Selection
from kernelmatch.regression.versions import find_versions


@pytest.fixture
def repository(tmp_path, monkeypatch):
    root = tmp_path / "a repository"
    files = {"bench/mine.py": "old", "kernels/k.cu": "old kernel", "src/helper.py": "old helper"}
    commit(root, {**files, ".gitattributes": "kernels export-ignore"})
    write(root, dict.fromkeys([*files, "bench/later.py"], "new"))
    monkeypatch.chdir(root / "bench")
    return root


@pytest.fixture
def versions(tmp_path_factory):
    return lambda base, *plugins: find_versions(
        Selection(PluginSources(plugins)), base, tmp_path_factory.mktemp("scratch")
    )


def test_a_ref_brings_its_whole_tree_and_leaves_the_repository_alone(repository, versions):
    git(repository, "add", "kernels")
    before = {file: file.read_bytes() for file in repository.rglob("*") if file.is_file()}
    old, new = versions("HEAD", "mine.py")
    path = Path(old.selection.sources.paths[0])
    assert path.read_text() == "old"
    assert (path.parents[1] / "kernels/k.cu").read_text() == "old kernel"
    assert new.selection.sources.paths == ("mine.py",)
    assert before == {file: file.read_bytes() for file in repository.rglob("*") if file.is_file()}


def test_the_old_side_imports_the_old_package(repository, versions, monkeypatch):
    monkeypatch.syspath_prepend(repository / "src")
    first = versions("HEAD", "mine.py")[0].environment["PYTHONPATH"].split(os.pathsep)[0]
    assert Path(first, "helper.py").read_text() == "old helper"


def test_a_plugin_that_the_ref_lacks_is_noted(repository, versions):
    old, _ = versions("HEAD", "mine.py", "later.py")
    assert len(old.selection.sources.paths) == 1
    assert "later.py does not exist at HEAD" in old.notes[0]


def test_without_plugins_the_implementations_folder_is_compared(repository, versions):
    with pytest.raises(KernelmatchError, match="name your code with --plugin"):
        versions("HEAD")
    commit(repository, {"implementations/op.py": "committed"})
    with pytest.raises(KernelmatchError, match="choose a later --base"):
        versions("HEAD~1")
    old, new = versions("HEAD")
    assert Path(old.selection.sources.builtin, "op.py").read_text() == "committed"
    assert Path(new.selection.sources.builtin) == repository.resolve() / "implementations"


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ("--output=x", "not a git ref"),
        ("", "not a git ref"),
        ("nowhere", "shallow"),
        ("HEAD..HEAD", "no commit"),
        ("HEAD:bench", "no commit"),
        ("x" * 5000, "no commit"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_commit_is_refused(repository, versions, base, words):
    with pytest.raises(KernelmatchError, match=words):
        versions(base, "mine.py")


def test_a_name_that_is_both_ref_and_path_must_be_spelt_out(repository, versions):
    git(repository, "tag", "mine.py")
    with pytest.raises(KernelmatchError, match="both a git ref and a path"):
        versions("mine.py", "mine.py")
    for base, text in (("./mine.py", "new"), ("mine.py~0", "old")):
        assert Path(versions(base, "mine.py")[0].selection.sources.paths[0]).read_text() == text
