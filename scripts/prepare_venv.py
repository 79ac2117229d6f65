"""Brings .venv up to date for the Makefile: `python scripts/prepare_venv.py [EXTRA...]`.

Installs the requested extras, and the ones that suit this machine's GPU or its lack of one.
It runs before anything is installed, so it may use only the standard library.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
STATE = VENV / "kernelmatch-setup.json"
PYCUDA_LOG = VENV / "pycuda-build.log"
PIP_INSTALL = [str(PYTHON), "-m", "pip", "install", "-c", "constraints.txt"]

CUDA_EXTRAS = {"cuda12", "cuda13"}
OLDEST_CARD_FOR_CUDA_13 = (7, 5)
# These are the driver's attribute numbers for a card's major and minor compute capability.
CAPABILITY_ATTRIBUTES = (75, 76)


@dataclass
class State:
    """A record, kept in .venv, of what earlier calls installed."""

    recipe: str = ""
    extras: list[str] = field(default_factory=list)
    pycuda_tried_with: str = ""

    def save(self) -> None:
        STATE.write_text(json.dumps(asdict(self)), encoding="utf-8")


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def extra_for_this_machine() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "pocl"

    def read(function: str, *args: int) -> int:
        value = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(value), *args)
        return value.value

    if driver.cuInit(0) or not (count := read("cuDeviceGetCount")):
        note("The NVIDIA driver finds no card (see nvidia-smi), so OpenCL will run on the CPU.")
        return "pocl"
    major = read("cuDriverGetVersion") // 1000
    if major < 12:
        note(f"The NVIDIA driver runs only CUDA {major}. Update it to use the CUDA libraries.")
        return "pocl"
    oldest = min(
        tuple(read("cuDeviceGetAttribute", attribute, card) for attribute in CAPABILITY_ATTRIBUTES)
        for card in (read("cuDeviceGet", ordinal) for ordinal in range(count))
    )
    # A CUDA 13 driver still runs Maxwell, Pascal and Volta cards, but its compilers do not.
    return "cuda13" if major >= 13 and oldest >= OLDEST_CARD_FOR_CUDA_13 else "cuda12"


def create_venv() -> None:
    if not (find_spec("venv") and find_spec("ensurepip")):
        version = "{}.{}".format(*sys.version_info)
        sys.exit(
            f"Python {version} here cannot create environments. On Debian and Ubuntu, run: "
            f"sudo apt install python{version}-venv python{version}-dev"
        )
    if subprocess.run([sys.executable, "-m", "venv", VENV]).returncode:
        sys.exit("Could not create .venv; see the message above.")


def requirements_hash() -> str:
    """Return a hash of the requirements and the folder, since .venv holds absolute paths."""
    texts = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    return hashlib.sha256(b"".join([os.fsencode(ROOT), *texts])).hexdigest()


def pip_install(extras: set[str]) -> list[str]:
    target = f".[{','.join(sorted(extras))}]" if extras else "."
    return [*PIP_INSTALL, "--editable", target]


def write_bytecode() -> None:
    """Compile .venv's Python files on all cores, leaving out the libraries' own tests.

    pip would use one core, and spend half its time on those tests.
    As with pip, a file that does not compile is no failure: some are only templates.
    """
    their_tests = r"site-packages.*/tests/"
    subprocess.run([PYTHON, "-Wignore", "-m", "compileall", "-qq", "-j0", "-x", their_tests, VENV])


def add_pycuda(state: State) -> None:
    """Build PyCUDA, which has no wheels. A failure neither stops the setup nor is tried again."""
    nvcc = shutil.which("nvcc")
    if not nvcc:
        note("Going on without PyCUDA: it needs the CUDA Toolkit's nvcc on PATH.")
        return
    if state.pycuda_tried_with != nvcc or not PYCUDA_LOG.exists():
        note("Building PyCUDA, which takes a few minutes.")
        with PYCUDA_LOG.open("wb") as log:
            build = subprocess.run(pip_install({"pycuda"}), cwd=ROOT, stdout=log, stderr=log)
        state.pycuda_tried_with = nvcc
        if build.returncode == 0:
            state.extras.append("pycuda")
        state.save()
    if "pycuda" not in state.extras:
        note(
            "Going on without PyCUDA, which did not build. It needs g++ and the Python and CUDA "
            f"headers. Read {PYCUDA_LOG.relative_to(ROOT)}, and delete that file to try again."
        )


def main(requested: set[str]) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    known = project["optional-dependencies"]
    if unknown := requested - set(known):
        sys.exit(f"There is no extra {min(unknown)}; choose from {', '.join(known)}.")
    if requested >= CUDA_EXTRAS:
        sys.exit("cuda12 and cuda13 overwrite each other; choose one.")
    if not (PYTHON.exists() and shutil.which("pip", path=PYTHON.parent)):
        create_venv()
    state = State(**json.loads(STATE.read_text(encoding="utf-8"))) if STATE.exists() else State()

    for_this_machine, installed = extra_for_this_machine(), set(state.extras)
    # A CUDA extra that was requested or is there already stays: two CuPy wheels break each other.
    cuda_extras = (requested | installed) & CUDA_EXTRAS
    if len(cuda_extras) > 1:
        sys.exit(f".venv has {min(installed & cuda_extras)}. Delete .venv to change CUDA versions.")
    wanted = requested | (
        set() if cuda_extras and for_this_machine in CUDA_EXTRAS else {for_this_machine}
    )
    recipe = requirements_hash()
    if state.recipe != recipe or not wanted <= installed:
        extras = (wanted | installed) & set(known)
        note(f"Installing into .venv, with the extras {', '.join(sorted(extras))}.")
        # The pip that comes with Python 3.11 takes twice as long as the pinned one.
        for command in ([*PIP_INSTALL, "pip"], [*pip_install(extras), "--no-compile"]):
            if subprocess.run([*command, "--quiet"], cwd=ROOT).returncode:
                sys.exit("pip failed; see its message above. The pins are for Python 3.11 to 3.14.")
        write_bytecode()
        state.recipe, state.extras = recipe, sorted(extras)
        state.save()
    if for_this_machine in CUDA_EXTRAS and "pycuda" not in state.extras:
        add_pycuda(state)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
