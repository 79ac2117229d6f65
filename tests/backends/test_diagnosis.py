"""`doctor` tells each cause apart and gives its fix, and `run` gives the same reasons."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from backend_names import BUILT_IN_BACKENDS, CUDA_BACKENDS

import kernelmatch
from kernelmatch.backends import backend_class, numba_cuda_backend, open_backend, pycuda_backend
from kernelmatch.backends.cuda import diagnosis as cuda_diagnosis
from kernelmatch.backends.cuda import driver
from kernelmatch.cli.doctor import doctor
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.results.records import BackendRecord, DeviceRecord

LEFT_OUT = ("cupy", "cuda", "pycuda", "numba", "_numba", "cv2", "opencv", "__pycache__")
LEFT_OUT += ("torch", "jax")
SETTINGS = ("NUMBA_ENABLE_CUDASIM", "NVCC_CCBIN", "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")
DRIVER = """
    static int cards[] = {CARDS};
    int cuInit(int flags) { return STATUS; }
    int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
    int cuDeviceGetCount(int *count) { *count = sizeof cards / sizeof *cards; return 0; }
    int cuDeviceGetAttribute(int *value, int which, int device)
    { *value = which == 75 ? cards[device] / 10 : which == 76 ? cards[device] % 10 : 0; return 0; }
    int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
    int cuDeviceGetName(char *name, int length, int device) { *name = 0; return 0; }
    int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_X"; return 0; }
    int cuGetErrorString(int code, const char **text) { *text = "mismatch"; return 0; }
"""
NARROWED = "from kernelmatch.cli import doctor, main; doctor.BACKENDS = {}; main.main()"
OPEN_EACH = """
import json, sys
from kernelmatch.backends import open_backend
from kernelmatch.core.errors import UnavailableError

found = dict.fromkeys(sys.argv[1:], {"ok": True})
for name in found:
    try:
        open_backend(name)
    except UnavailableError as error:
        found[name] = {"ok": False, "reason": error.cause, "fix": error.fix}
print(json.dumps(found))
"""


class Machine:
    """A Python with only the base libraries, no driver and an empty PATH, to add parts to."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder, symlinks=True)
        (self.packages,) = folder.glob("lib/python*/site-packages")
        real = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *site.getsitepackages()]
        for entry in (entry for path in real if path for entry in Path(path).resolve().glob("*")):
            link = self.packages / entry.name
            if not entry.name.startswith(LEFT_OUT) and not link.exists():
                link.symlink_to(entry)
        # The loader gives up at an empty file, so this hides a real driver too.
        (folder / "libcuda.so.1").touch()
        self.variables = {
            **{name: value for name, value in os.environ.items() if name not in SETTINGS},
            "PYTHONPATH": str(Path(kernelmatch.__file__).parents[1]),
            "PATH": str(folder),
            "LD_LIBRARY_PATH": str(folder),
            "OCL_ICD_VENDORS": str(folder / "no-such.icd"),
        }

    def add_driver(self, cuda, status=0, cards="75"):
        if not shutil.which("cc"):
            pytest.skip("a stand-in for the NVIDIA driver needs a C compiler")
        command = ["cc", "-shared", "-fPIC", f"-DVERSION={cuda}000", f"-DSTATUS={status}"]
        command += [f"-DCARDS={cards}", "-x", "c", "-", "-o", self.folder / "libcuda.so.1"]
        subprocess.run(command, input=DRIVER, text=True, check=True)

    def add_package(self, name, version, module=None, code=""):
        info = self.packages / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        if module:
            (self.packages / f"{module}.py").write_text(code)

    def add_program(self, name, prints=""):
        (self.folder / name).write_text(f"#!/bin/sh\necho '{prints}'\n")
        (self.folder / name).chmod(0o755)

    def python(self, *args):
        command = [self.folder / "bin/python", *args]
        return subprocess.run(
            command, env=self.variables, cwd=self.folder, capture_output=True, text=True
        )

    def diagnose(self, *names):
        """Return what `doctor` would say of backends that do not open, without its workers."""
        done = self.python("-c", OPEN_EACH, *names)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def doctor(self, *only):
        """Run the real command. Each backend costs a worker, so a test may name those it needs."""
        names = [name for name in BACKENDS if not only or name in ("numpy", *only)]
        program = ("-c", NARROWED.format(names)) if only else ("-m", "kernelmatch")
        done = self.python(*program, "doctor", "--json")
        assert done.returncode == 0, done.stderr
        found = {record["name"]: record for record in json.loads(done.stdout)["backends"]}
        assert list(found) == names
        assert found["numpy"]["ok"]
        return found


@pytest.fixture
def machine(tmp_path):
    if sys.platform != "linux":
        pytest.skip("builds a Linux environment")
    return Machine(tmp_path)


def assert_diagnosis(record, cause, *commands):
    assert not record["ok"]
    assert record["reason"] == cause
    assert all(command in record["fix"] for command in commands), record["fix"]


@pytest.mark.slow
def test_absent_packages_name_the_extra_that_suits_the_driver(machine):
    machine.add_driver(12)
    found = machine.doctor()
    assert_diagnosis(found["cupy"], "CuPy is not installed", 'pip install ".[cuda12]"')
    assert_diagnosis(found["numba-cuda"], "numba-cuda is not installed", '".[cuda12]"')
    assert_diagnosis(found["pycuda"], "PyCUDA is not installed", 'pip install ".[pycuda]"')
    assert_diagnosis(found["opencv"], "cv2 is not installed", 'pip install ".[video]"')
    assert_diagnosis(found["pyopencl"], "no OpenCL platform", 'pip install ".[pocl]"')
    assert_diagnosis(found["torch"], "torch is not installed", 'pip install ".[torch]"')
    assert_diagnosis(found["jax"], "jax is not installed", 'pip install ".[jax]"')


def add_cuda_13_libraries(machine):
    machine.add_package("cupy-cuda13x", "14.2.0")
    machine.add_package("numba-cuda", "0.31.0")
    machine.add_package("cuda-bindings", "13.0.1")
    machine.add_package("pycuda", "2026.1", "pycuda")
    machine.add_program("nvcc", "Cuda compilation tools, release 13.0, V13.0.88")
    machine.add_program("g++")


@pytest.mark.parametrize(
    ("status", "cause", "command"),
    [
        (None, "no NVIDIA driver", "install its driver"),
        (100, "the NVIDIA driver sees no card", "CUDA_VISIBLE_DEVICES"),
        (803, "the NVIDIA driver does not start: CUDA_ERROR_X: mismatch (in cuInit)", "reboot"),
    ],
)
def test_a_driver_that_is_absent_or_of_no_use(machine, status, cause, command):
    add_cuda_13_libraries(machine)
    if status:
        machine.add_driver(13, status)
    found = machine.diagnose(*CUDA_BACKENDS)
    for name in CUDA_BACKENDS:
        assert_diagnosis(found[name], cause, command)


@pytest.mark.parametrize("cuda", [11, 12])
def test_a_driver_too_old_for_the_runtime(machine, cuda):
    add_cuda_13_libraries(machine)
    machine.add_driver(cuda)
    found = machine.diagnose(*CUDA_BACKENDS)
    parts = {"cupy": "the CuPy wheel cupy-cuda13x", "numba-cuda": "cuda-bindings", "pycuda": "nvcc"}
    for name, part in parts.items():
        cause = f"the NVIDIA driver is too old: it runs CUDA {cuda}, and {part} is for CUDA 13"
        assert_diagnosis(found[name], cause, "update the NVIDIA driver")
    assert ('".[cuda12]"' in found["cupy"]["fix"]) == (cuda == 12)


@pytest.mark.slow
@pytest.mark.parametrize(("cards", "extra"), [("61", 12), ("89,70", 12), ("75", 13)])
def test_the_extra_suits_the_cards_too(machine, cards, extra):
    machine.add_driver(13, cards=cards)
    found = machine.diagnose("cupy", "numba-cuda")
    assert_diagnosis(found["cupy"], "CuPy is not installed", f'".[cuda{extra}]"')
    assert_diagnosis(found["numba-cuda"], "numba-cuda is not installed", f'".[cuda{extra}]"')


def test_cuda_13_installed_for_a_card_that_it_cannot_compile_for(machine):
    add_cuda_13_libraries(machine)
    machine.add_driver(13, cards="61")
    found = machine.diagnose(*CUDA_BACKENDS)
    for name, part, fix in [
        ("cupy", "the CuPy wheel cupy-cuda13x", '".[cuda12]"'),
        ("numba-cuda", "cuda-bindings", '".[cuda12]"'),
        ("pycuda", "nvcc", "Toolkit for CUDA 12"),
    ]:
        cause = (
            f"{part} is for CUDA 13, which cannot compile for a card older than Turing "
            "(this one has compute capability 6.1)"
        )
        assert_diagnosis(found[name], cause, fix)


def test_the_wrong_cupy_wheel_and_no_host_compiler(machine):
    machine.add_driver(13)
    complaint = "libnvrtc.so.12: cannot open shared object file: No such file or directory"
    machine.add_package("cupy-cuda12x", "13.6.0", "cupy", f"raise ImportError({complaint!r})")
    machine.add_package("pycuda", "2026.1", "pycuda")
    machine.add_program("nvcc", "release 13.0")
    found = machine.diagnose("cupy", "pycuda")
    cause = "the CuPy wheel is for a CUDA Toolkit that is not here (libnvrtc.so.12 is missing)"
    assert_diagnosis(found["cupy"], cause, "pip uninstall cupy-cuda12x", '".[cuda13]"')
    assert_diagnosis(found["pycuda"], "no host compiler: nvcc needs g++", "apt install g++")


@pytest.mark.slow
def test_two_cupy_wheels_no_nvcc_and_the_simulator_are_reported_by_run_too(machine):
    add_cuda_13_libraries(machine)
    machine.add_driver(13)
    machine.add_package("cupy-cuda12x", "14.2.0")
    (machine.folder / "nvcc").unlink()
    machine.variables["NUMBA_ENABLE_CUDASIM"] = "1"
    found = machine.diagnose(*BUILT_IN_BACKENDS)
    two = "two CuPy packages overwrite each other (cupy-cuda12x, cupy-cuda13x)"
    assert_diagnosis(found["cupy"], two, "pip uninstall cupy-cuda12x cupy-cuda13x", "[cuda13]")
    assert_diagnosis(found["pycuda"], "nvcc is not on PATH", "install the CUDA Toolkit")
    simulator = "Numba's simulator is on, and it is no GPU"
    assert_diagnosis(found["numba-cuda"], simulator, "unset NUMBA_ENABLE_CUDASIM")

    options = "--size", "8x8", "--scope", "kernel", "--no-report", "--out", "run.json"
    done = machine.python("-m", "kernelmatch", "run", "log10", *options)
    assert done.returncode == 0, done.stderr
    cases = kernelmatch.load(machine.folder / "run.json").cases
    assert {case.backend for case in cases} == set(BUILT_IN_BACKENDS)
    assert "torch" not in done.stdout and "jax" not in done.stdout
    for case in (case for case in cases if case.backend != "numpy"):
        assert case.status == "unavailable"
        assert case.reason.startswith(found[case.backend]["reason"])
        assert found[case.backend]["reason"] in " ".join(done.stdout.split())


@pytest.mark.slow
def test_a_library_that_crashes_on_import_spoils_no_other(machine):
    machine.add_package("opencv-python", "5.0", "cv2", "import os; os.abort()")
    record = machine.doctor("opencv")["opencv"]
    assert not record["ok"]
    assert record["reason"].startswith("opencv does not work: ")
    assert "SIGABRT" in record["reason"]


def test_pocl_without_a_linker(machine):
    import pyopencl

    library = next(Path(pyopencl.__file__).parent.glob(".libs/libpocl*.so"), None)
    if library is None:
        pytest.skip("needs the pocl extra")
    (machine.folder / "pocl.icd").write_text(str(library))
    machine.variables["OCL_ICD_VENDORS"] = str(machine.folder / "pocl.icd")
    cause = "PoCL has no linker (ld)"
    assert_diagnosis(machine.diagnose("pyopencl")["pyopencl"], cause, "apt install binutils")


# The remaining causes cannot be made in a real environment, so they are patched in.


@pytest.fixture
def with_driver(monkeypatch):
    monkeypatch.setattr(driver, "device_names", lambda: ["a card"])
    monkeypatch.setattr(driver, "supported_version", lambda: (13, 0))
    monkeypatch.setattr(pycuda_backend, "find_spec", lambda module: True)
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)


def refusal_of(backend):
    with pytest.raises(UnavailableError) as caught:
        backend_class(backend).diagnosis.require_prerequisites()
    return caught.value


def test_an_old_card_beside_a_new_one_does_not_stop_cuda_13(with_driver, monkeypatch):
    monkeypatch.setattr(driver, "capabilities", lambda: [(6, 1), (8, 9)])
    assert list(cuda_diagnosis.version_obstacles("nvcc", 13, "")) == []


@pytest.mark.slow
def test_doctor_shows_a_backends_notes(monkeypatch, capsys):
    record = BackendRecord("pyopencl", DeviceRecord("Arc", True), notes=("its clock is slow",))
    monkeypatch.setattr(BackendClient, "open", lambda client: record)
    doctor()
    assert "note: its clock is slow" in capsys.readouterr().out


@pytest.mark.parametrize("name", CUDA_BACKENDS)
def test_32_bit_python(name, with_driver, monkeypatch):
    monkeypatch.setattr(cuda_diagnosis, "struct", SimpleNamespace(calcsize=lambda code: 4))
    refusal = refusal_of(name)
    assert refusal.cause.startswith("this Python is 32-bit")
    assert refusal.fix.startswith("install a 64-bit Python")


def test_numba_cuda_under_numpy_2_5(with_driver, monkeypatch):
    versions = {"numba-cuda": "0.30.4", "cuda-bindings": "13.0.1"}
    monkeypatch.setattr(metadata, "version", versions.get)
    monkeypatch.setattr(numba_cuda_backend, "np", SimpleNamespace(__version__="2.4.6"))
    backend_class("numba-cuda").diagnosis.require_prerequisites()
    monkeypatch.setattr(numba_cuda_backend, "np", SimpleNamespace(__version__="2.5.0"))
    refusal = refusal_of("numba-cuda")
    assert refusal.cause == "numba-cuda 0.30.4 compiles nothing under NumPy 2.5.0"
    assert refusal.fix == 'pip install "numpy<2.5"'


@pytest.mark.parametrize(
    ("complaint", "cause", "command"),
    [
        ("error: unknown target CPU 'generic'", "PoCL does not know this CPU", "pocl-opencl-icd"),
        ("Final linking of kernel twice failed", "PoCL cannot link kernels", "libc6-dev"),
        ("cudaErrorInsufficientDriver", "the NVIDIA driver is too old", "update the NVIDIA"),
        ("invalid value for --gpu-architecture (-arch)", "does not support the card", "cuda12"),
        ("#error -- unsupported GNU version!", "does not support this host compiler", "NVCC_CCBIN"),
        ("something new", "does not work: RuntimeError: something new", "reinstall"),
    ],
)
def test_a_complaint_about_the_test_kernel_is_explained(complaint, cause, command, monkeypatch):
    def compile_and_launch(out, x):
        raise RuntimeError(complaint)

    backend = open_backend("numpy")
    monkeypatch.setattr(backend, "run_test_kernel", compile_and_launch)
    library = "pyopencl" if "PoCL" in cause else "pycuda"
    monkeypatch.setattr(backend, "diagnosis", backend_class(library).diagnosis)
    with pytest.raises(UnavailableError, match=cause) as caught:
        backend.self_test()
    assert command in caught.value.fix


def test_a_test_kernel_that_does_nothing_fails_the_self_test(monkeypatch):
    monkeypatch.setattr(open_backend("numpy"), "run_test_kernel", lambda out, x: None)
    with pytest.raises(UnavailableError, match="a test kernel gave a wrong result"):
        open_backend("numpy").self_test()
