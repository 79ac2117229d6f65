"""However the work tree's modules are found, the old side gets the old ones, or the gate says so.

Packages are installed by pip and the real build backends, offline, into temporary environments.
"""

import json
import shutil
import site
import subprocess
import sys
import sysconfig
import typing
import venv
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from real_command import first_on_path
from timed_plugins import commit, git, plugin, write

import kernelmatch

# A call that claims to outlast a turn is made only once in it.
OLD, NEW = "COST = 0.1\n", "COST = 0.3\n"
PROJECT = '[project]\nname = "shop"\nversion = "1"\n'
SETUPTOOLS = f'[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n{PROJECT}'
HATCHLING = f'[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n{PROJECT}'
FLAT = f'{SETUPTOOLS}[tool.setuptools.packages.find]\ninclude = ["shop*", "space*"]\n'
WHEEL = f"{HATCHLING}[tool.hatch.build.targets.wheel]\n"
ENTRY_POINT = '[project.entry-points."kernelmatch.plugins"]\nshop = "shop.kernels"\n'


class Project:
    """A repository, and an environment inside it that can also import what this one can."""

    def __init__(self, root):
        self.root = root
        venv.create(root / ".venv", symlinks=sys.platform != "win32")
        places = sysconfig.get_paths("venv", dict.fromkeys(["base", "platbase"], root / ".venv"))
        self.python, self.site = Path(places["scripts"], "python"), Path(places["purelib"])
        ours = [str(Path(kernelmatch.__file__).parents[1]), *site.getsitepackages()]
        write(self.site, {"0-first.pth": "\n".join(ours)})  # hatchling's hook needs `editables`.
        write(root, {".gitignore": ".venv\nbuild\n*.egg-info\n__pycache__\n*.so\ngate.json\n"})

    def install(self, *arguments):
        offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
        done = self._run("pip", "install", *offline, *arguments)
        assert done.returncode == 0, done.stderr

    def gate(self, *arguments, plugins=("--plugin=bench/mine.py",)):
        """The process, and the ratio or else the verdict of each implementation."""
        result = self.root / "gate.json"
        result.unlink(missing_ok=True)
        usual = "--base=HEAD", "--scope=kernel", f"--json={result}"
        done = self._run("kernelmatch", "gate", *plugins, *usual, *arguments)
        assert "Traceback" not in done.stderr, done.stderr
        cases = json.loads(result.read_text())["cases"] if result.exists() else []
        found = {c["implementation"]: round(c["ratio"] or 0, 2) or c["verdict"] for c in cases}
        return done, found

    def _run(self, *arguments):
        command = [self.python, "-P", "-m", *arguments]  # As the script: no working folder.
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=600)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve() / "a project")


def summing(*modules):
    """A plug-in that costs the mean of the modules' COST, so each old one shows in the ratio.

    The first is imported at the top, and the others inside the kernel.
    """
    cost = f"sum(import_module(m).COST for m in {modules}) / {len(modules)}"
    head = f"from importlib import import_module\nimport {modules[0]}\n"
    return head + plugin(plain=f"lambda out, x: costing({cost})(out, x)")


@pytest.mark.parametrize(
    ("pyproject", "source", "options", "hook"),
    [
        (FLAT, "", [], "__editable___shop_1_finder.py"),
        (SETUPTOOLS, "src/", [], None),
        (FLAT, "", ["--config-settings=editable_mode=strict"], None),
        (f'{WHEEL}packages = ["src/shop", "src/space"]\n', "src/", [], None),
        (f'{WHEEL}packages = ["shop"]\ndev-mode-exact = true\n', "", [], "_*shop.py"),
    ],
    ids=["setuptools-hook", "setuptools-src", "setuptools-links", "hatch-path", "hatch-hook"],
)
def test_an_editable_install_is_old_on_the_old_side(project, pyproject, source, options, hook):
    modules = ["shop", "shop.inner.lazy"] + ["space.part"] * ("exact" not in pyproject)
    files = [f"{source}{n}.py" for n in ("shop/__init__", "shop/inner/lazy", "space/part")]
    rest = {"pyproject.toml": pyproject, "bench/mine.py": summing(*modules)}
    commit(project.root, dict.fromkeys(files, OLD) | rest)
    write(project.root, dict.fromkeys(files, NEW))
    project.install(*options, "-e", ".")
    assert hook is None or any(project.site.glob(hook))
    done, found = project.gate()
    assert (done.returncode, found) == (1, {"plain": 3}), done.stdout + done.stderr
    assert "today's" not in done.stdout


def test_modules_that_came_went_or_moved(project):
    old = """
import importlib.resources, gone, space
from . import deleted, grown
assert (importlib.resources.files(space) / "data.txt").read_text() == "old"
try:
    from .later import COST
except ImportError:
    COST = (gone.COST + deleted.COST + grown.COST) / 3
"""
    files = dict.fromkeys(["gone.py", "shop/deleted.py", "shop/grown.py"], OLD)
    files |= {"shop/__init__.py": old, "space/data.txt": "old", "bench/mine.py": summing("shop")}
    commit(project.root, files)
    git(project.root, "rm", "-q", "gone.py", "shop/deleted.py", "shop/grown.py")
    git(project.root, "mv", "shop", "lib")
    (project.root / "src").mkdir()
    git(project.root, "mv", "lib", "space", "src")
    git(project.root, "mv", "src/lib", "src/shop")
    files = dict.fromkeys(["src/shop/__init__.py", "src/shop/later.py"], NEW)
    commit(project.root, files | {"src/space/data.txt": "new"})
    write(project.site, {"shop.pth": str(project.root / "src")})
    done, found = project.gate("--base=HEAD~1")
    assert (done.returncode, found) == (1, {"plain": 3}), done.stdout + done.stderr


def test_a_plugin_that_arrives_by_entry_point(project):
    files = {"shop/__init__.py": "", "shop/kernels.py": plugin(plain="costing(0.1)")}
    commit(project.root, files | {"pyproject.toml": FLAT + ENTRY_POINT})
    project.install("-e", ".")
    write(project.root, {"shop/kernels.py": plugin(plain="costing(0.3)")})
    done, found = project.gate("double", plugins=[])
    assert (done.returncode, found) == (1, {"plain": 3}), done.stdout + done.stderr
    write(project.root, {"shop/kernels.py": "1 / 0"})
    done, _ = project.gate("log10", plugins=[])
    assert done.returncode == 2
    assert "until installed plug-in shop loads in the work tree: ZeroDivision" in done.stderr


def test_a_base_given_as_a_path(project, tmp_path):
    files = {"src/shop/__init__.py": OLD, "bench/helper.py": OLD}
    files["bench/mine.py"] = summing("shop", "helper")
    write(tmp_path / "checkout", files)
    commit(project.root, files | {"src/shop/__init__.py": NEW, "bench/helper.py": NEW})
    write(project.site, {"shop.pth": str(project.root / "src")})
    done, found = project.gate(f"--base={tmp_path / 'checkout/bench/mine.py'}")
    assert (done.returncode, found) == (1, {"plain": 3}), done.stdout + done.stderr
    shutil.copytree(tmp_path / "checkout/bench", project.root / "old")
    done, found = project.gate("--base=old/mine.py", "--threshold=100")
    assert (done.returncode, found) == (0, {"plain": 1.5})
    assert "Passed: 1 same, but the old side ran today's shop." in done.stdout


def test_a_copy_in_site_packages_is_named_and_passes_only_if_its_source_is_unchanged(project):
    files = {"shop/__init__.py": OLD, "tools/loose.py": "# Copied by hand.\n" + OLD}
    files |= {"pyproject.toml": FLAT, "bench/mine.py": summing("shop", "loose")}
    commit(project.root, files)
    project.install(".")
    shutil.copy(project.root / "tools/loose.py", project.site)
    done, _ = project.gate()
    assert done.returncode == 0
    assert "both sides share loose, shop (an installed copy" in done.stdout
    write(project.root, {"shop/__init__.py": NEW, "tools/loose.py": NEW})
    done, _ = project.gate()
    assert done.returncode == 2 and "Passed" not in done.stdout
    assert "today's loose, shop (an installed copy" in done.stdout


def test_what_has_no_old_copy_is_named_and_passes_only_if_vouched_for(project, tmp_path):
    from numpy.linalg import lapack_lite as some_extension

    commit(tmp_path / "vendor", {"__init__.py": OLD})
    by_path = "import runpy\nhelpers = runpy.run_path('tools/by_path.py')\n"
    uses = summing("shop.made", "shop.vendor", "neighbour")
    files = {"bench/mine.py": f"import shop.lapack_lite\n{by_path}{uses}"}
    files |= {"shop/__init__.py": "", "tools/by_path.py": "def helper(): pass\n"}
    commit(project.root, files | {"shop/lapack_lite.py": "# The extension's source.\n"})
    add = "-c", "protocol.file.allow=always", "submodule", "add", "-q"
    git(project.root, *add, str(tmp_path / "vendor"), "shop/vendor")
    commit(project.root, {})
    changed = ["shop/made.py", "bench/neighbour.py", "shop/vendor/__init__.py"]
    write(project.root, dict.fromkeys(changed, NEW) | {"tools/by_path.py": "def other(): pass\n"})
    shutil.copy(some_extension.__file__, project.root / f"shop/lapack_lite{EXTENSION_SUFFIXES[0]}")
    write(project.site, {"shop.pth": str(project.root)})
    done, _ = project.gate()
    assert done.returncode == 2 and "Passed" not in done.stdout, done.stderr
    for words in (
        "today's neighbour, shop.made (generated or untracked",
        "today's shop.lapack_lite (compiled",
        "today's shop.vendor (in a submodule",
        "today's by_path.py (loaded by its path",
    ):
        assert words in done.stdout
    git(project.root / "shop/vendor", "checkout", ".")
    vouched = "neighbour", "shop.made", "shop.lapack_lite", "by_path.py"
    done, found = project.gate(*(f"--unchanged={name}" for name in vouched))
    assert (done.returncode, found) == (0, {"plain": 1}), done.stderr
    assert "both sides share shop.vendor (in a submodule; unchanged)" in done.stdout


def test_pythonpath_and_a_folder_that_the_plugin_adds_itself(project, monkeypatch):
    files = ["one/first.py", "two/second.py"]
    mine = "import sys\nsys.path.insert(0, 'two')\n" + summing("first", "second")
    commit(project.root, dict.fromkeys(files, OLD) | {"bench/mine.py": mine})
    write(project.root, dict.fromkeys(files, NEW))
    monkeypatch.setenv("PYTHONPATH", first_on_path("one"))
    done, found = project.gate()
    assert (done.returncode, found) == (1, {"plain": 3}), done.stdout + done.stderr


def test_the_harness_and_namesakes_of_libraries_raise_no_alarm(project):
    shutil.copytree(Path(kernelmatch.__file__).parent, project.root / "tools/kernelmatch")
    files = {"bench/mine.py": plugin(plain="costing(0.1)"), "notes/numpy/__init__.py": OLD}
    vendored = {"shop/__init__.py": "", "shop/typing.py": Path(typing.__file__).read_text()}
    commit(project.root, files | vendored)
    write(project.root, {"notes/numpy/__init__.py": NEW, "shop/typing.py": NEW})
    done, found = project.gate()
    assert (done.returncode, found) == (0, {"plain": 1}), done.stderr
    assert "today's" not in done.stdout and "both sides share" not in done.stdout
