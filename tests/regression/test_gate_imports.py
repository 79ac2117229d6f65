"""However the work tree's modules are found, the old side gets the old ones, or the gate says so.

Packages are installed by pip and the real build backends, offline, into temporary environments.
"""

import json
import shutil
import site
import subprocess
import sysconfig
import typing
import venv
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from real_command import first_on_path
from timed_plugins import NO_SLOWDOWN_FAILS, commit, git, plugin, write

import kernelmatch

pytestmark = [pytest.mark.slow, pytest.mark.fresh_processes]

# A call that claims to outlast a turn is made only once in it.
OLD, NEW = "COST = 0.1\n", "COST = 0.3\n"
PROJECT = '[project]\nname = "shop"\nversion = "1"\n'
SETUPTOOLS = f'[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n{PROJECT}'
HATCHLING = f'[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n{PROJECT}'
FLAT = f'{SETUPTOOLS}[tool.setuptools.packages.find]\ninclude = ["shop*", "space*"]\n'
WHEEL = f"{HATCHLING}[tool.hatch.build.targets.wheel]\n"
IMPORT_MODULE = "from importlib import import_module\n"
ENTRY_POINT = '[project.entry-points."kernelmatch.plugins"]\nshop = "shop.kernels"\n'


class Project:
    """A repository, and an environment inside it that can also import what this one can."""

    def __init__(self, root):
        self.root = root
        venv.create(root / ".venv", symlinks=True)
        places = sysconfig.get_paths("venv", dict.fromkeys(["base", "platbase"], root / ".venv"))
        self.python, self.site = Path(places["scripts"], "python"), Path(places["purelib"])
        ours = [str(Path(kernelmatch.__file__).parents[1]), *site.getsitepackages()]
        write(self.site, {"0-first.pth": "\n".join(ours)})  # hatchling's hook needs `editables`.
        write(root, {".gitignore": ".venv\nbuild\n*.egg-info\n__pycache__\n*.so\ngate.json\n"})

    def install(self, *args):
        offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
        done = self._run("pip", "install", *offline, *args)
        assert done.returncode == 0, done.stderr

    def gate(self, *args, plugins=("--plugin=bench/mine.py",)):
        """Return the process, and the ratio or else the verdict of each implementation."""
        result = self.root / "gate.json"
        result.unlink(missing_ok=True)
        usual = "--base=HEAD", "--scope=kernel", f"--json={result}"
        done = self._run("kernelmatch", "gate", *plugins, *usual, *args)
        assert "Traceback" not in done.stderr, done.stderr
        cases = json.loads(result.read_text())["cases"] if result.exists() else []
        found = {
            case["implementation"]: round(case["ratio"], 2) if case["ratio"] else case["verdict"]
            for case in cases
        }
        return done, found

    def _run(self, *args):
        command = [self.python, "-P", "-m", *args]  # -P leaves the working folder off the path.
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=600)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve() / "a project")


def summing(*modules):
    """Return a plug-in that costs the mean of the modules' COST, so each shows in the ratio.

    The first is imported at the top, and the others inside the kernel.
    """
    return f"{IMPORT_MODULE}import {modules[0]}\n" + plugin(plain=mean_cost_kernel(modules))


def mean_cost_kernel(modules):
    cost = f"sum(import_module(name).COST for name in {modules}) / {len(modules)}"
    return f"lambda out, x: costing({cost})(out, x)"


# For each kind of editable install: its pyproject.toml, its source folder and its import hook.
EDITABLE = {
    "setuptools_hook": (FLAT, "", "__editable___shop_1_finder.py"),
    "setuptools_src": (SETUPTOOLS, "src/", None),
    "setuptools_links": (FLAT, "", None),
    "hatch_path": (f'{WHEEL}packages = ["src/shop", "src/space"]\n', "src/", None),
    "hatch_hook": (f'{WHEEL}packages = ["shop"]\ndev-mode-exact = true\n', "", "_*shop.py"),
}
MOVED_PACKAGE = """
import importlib.resources, gone, moved_space
from . import deleted, grown
assert (importlib.resources.files(moved_space) / "data.txt").read_text() == "old"
try:
    from .later import COST
except ImportError:
    COST = (gone.COST + deleted.COST + grown.COST) / 3
"""


def renamed(text, kind):
    """Give one install's packages names of their own."""
    return text.replace("shop", kind).replace("space", f"space_{kind}")


@pytest.fixture(scope="module")
def every_way_to_import(tmp_path_factory):
    """Run one gate, with an implementation for each way in which a module can be found."""
    project = Project(tmp_path_factory.mktemp("imports").resolve() / "a project")
    modules = {"moved": ["moved"], "pythonpath": ["first"], "added_by_plugin": ["second"]}
    slowed, others = ["one/first.py", "two/second.py"], {}
    for kind, (pyproject, source, _) in EDITABLE.items():
        others[f"{kind}_project/pyproject.toml"] = renamed(pyproject, kind)
        names = ["shop/__init__", "shop/inner/lazy", "space/part"]
        slowed += [f"{kind}_project/{source}{renamed(name, kind)}.py" for name in names]
        modules[kind] = [kind, f"{kind}.inner.lazy"]
        if kind != "hatch_hook":  # It cannot install a namespace package.
            modules[kind].append(f"space_{kind}.part")
    imports = "".join(f"import {names[0]}\n" for names in modules.values())
    opening = f"import sys\nsys.path.insert(0, 'two')\n{IMPORT_MODULE}{imports}"
    others["bench/mine.py"] = opening + plugin(
        **{kind: mean_cost_kernel(names) for kind, names in modules.items()}
    )
    removed = ["gone.py", "moved/deleted.py", "moved/grown.py"]
    others |= {"moved/__init__.py": MOVED_PACKAGE, "moved_space/data.txt": "old"}
    # A copy of the harness, and files named like a library's, must raise no alarm.
    shutil.copytree(Path(kernelmatch.__file__).parent, project.root / "tools/kernelmatch")
    others |= {"vendored/__init__.py": "", "vendored/typing.py": Path(typing.__file__).read_text()}
    slowed.append("notes/numpy/__init__.py")
    commit(project.root, dict.fromkeys([*slowed, *removed], OLD) | others)

    git(project.root, "rm", "-q", *removed)
    (project.root / "src").mkdir()
    git(project.root, "mv", "moved", "moved_space", "src")
    in_src = dict.fromkeys(["src/moved/__init__.py", "src/moved/later.py"], NEW)
    commit(project.root, in_src | {"src/moved_space/data.txt": "new"})
    write(project.root, dict.fromkeys([*slowed, "vendored/typing.py"], NEW))
    write(project.site, {"moved.pth": str(project.root / "src")})
    project.install(*(f"--editable={kind}_project" for kind in EDITABLE if "links" not in kind))
    project.install("--config-settings=editable_mode=strict", "-e", "setuptools_links_project")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", first_on_path("one"))
        return project, *project.gate("--base=HEAD~1")


@pytest.mark.parametrize("kind", [*EDITABLE, "moved", "pythonpath", "added_by_plugin"])
def test_the_base_side_imports_the_old_modules(every_way_to_import, kind):
    project, done, ratios = every_way_to_import
    assert (done.returncode, ratios.get(kind)) == (1, 3), done.stdout + done.stderr
    if kind in EDITABLE and (hook := EDITABLE[kind][2]):
        assert any(project.site.glob(renamed(hook, kind)))


def test_neither_the_harness_nor_namesakes_of_libraries_raise_an_alarm(every_way_to_import):
    _, done, _ = every_way_to_import
    assert "Failed: 8 slower." in done.stdout
    assert "today's" not in done.stdout and "both sides share" not in done.stdout


def test_a_plugin_that_arrives_by_entry_point(project):
    files = {"shop/__init__.py": "", "shop/kernels.py": plugin(plain="costing(0.1)")}
    commit(project.root, files | {"pyproject.toml": FLAT + ENTRY_POINT})
    project.install("-e", ".")
    write(project.root, {"shop/kernels.py": plugin(plain="costing(0.3)")})
    done, found = project.gate("double", NO_SLOWDOWN_FAILS, plugins=[])
    assert (done.returncode, found) == (0, {"plain": 3}), done.stdout + done.stderr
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
    done, found = project.gate(f"--base={tmp_path / 'checkout/bench/mine.py'}", NO_SLOWDOWN_FAILS)
    assert (done.returncode, found) == (0, {"plain": 3}), done.stdout + done.stderr
    shutil.copytree(tmp_path / "checkout/bench", project.root / "old")
    done, found = project.gate("--base=old/mine.py", "--threshold=100")
    assert (done.returncode, found) == (0, {"plain": 1.5})
    assert "Passed: 1 same, but the old side ran today's shop." in done.stdout


@pytest.fixture(scope="module")
def without_old_copies(tmp_path_factory):
    """Gate a plug-in that uses each kind of code with no old copy, first in a state that may pass
    and then in one that may not."""
    from numpy.linalg import lapack_lite as some_extension

    folder = tmp_path_factory.mktemp("shared").resolve()
    project = Project(folder / "a project")
    opening = "import lib.lapack_lite, runpy\nhelpers = runpy.run_path('tools/by_path.py')\n"
    files = {
        "bench/mine.py": opening + summing("lib.made", "lib.vendor", "neighbour", "shop", "loose"),
        "pyproject.toml": FLAT,
        "shop/__init__.py": OLD,
        "src/lib/__init__.py": "",
        "src/lib/lapack_lite.py": "# The extension's source.\n",
        "tools/by_path.py": "def helper(): pass\n",
        "tools/loose.py": "# Copied by hand.\n" + OLD,
    }
    commit(project.root, files)
    commit(folder / "vendor", {"__init__.py": OLD})
    add_submodule = "-c", "protocol.file.allow=always", "submodule", "add", "-q"
    git(project.root, *add_submodule, str(folder / "vendor"), "src/lib/vendor")
    commit(project.root, {})
    project.install(".")
    shutil.copy(project.root / "tools/loose.py", project.site)
    extension = project.root / f"src/lib/lapack_lite{EXTENSION_SUFFIXES[0]}"
    shutil.copy(some_extension.__file__, extension)
    write(project.site, {"lib.pth": str(project.root / "src")})
    untracked = dict.fromkeys(["src/lib/made.py", "bench/neighbour.py"], NEW)
    write(project.root, untracked | {"tools/by_path.py": "def other(): pass\n"})
    declared = "neighbour", "lib.made", "lib.lapack_lite", "by_path.py"
    passing = project.gate(*(f"--unchanged={name}" for name in declared))
    changed = ["shop/__init__.py", "tools/loose.py", "src/lib/vendor/__init__.py"]
    write(project.root, dict.fromkeys(changed, NEW))
    return passing, project.gate()


def test_shared_code_passes_if_it_is_unchanged_or_declared_so(without_old_copies):
    (done, ratios), _ = without_old_copies
    assert (done.returncode, ratios) == (0, {"plain": 1}), done.stderr
    assert "both sides share loose, shop (an installed copy" in done.stdout
    assert "both sides share lib.vendor (in a submodule; unchanged)" in done.stdout


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["loose", "shop"], "an installed copy"),
        (["lib.made", "neighbour"], "generated or untracked"),
        (["lib.lapack_lite"], "compiled"),
        (["lib.vendor"], "in a submodule"),
        (["by_path.py"], "loaded by its path"),
    ],
)
def test_shared_code_that_may_have_changed_is_named_and_cannot_pass(
    without_old_copies, names, cause
):
    _, (done, _) = without_old_copies
    assert done.returncode == 2 and "Passed" not in done.stdout, done.stderr
    assert f"today's {', '.join(names)} ({cause}" in done.stdout
    assert all(f"--unchanged {name}" in done.stderr for name in names)
