"""The program starts without heavy imports, and can be interrupted quietly while it does."""

import os
import signal
import subprocess
import sys

import pytest
from real_command import COMMAND

pytestmark = pytest.mark.slow

INTERRUPTED_IMPORTS = {
    "plain": "interrupt()",
    "converted": "try: interrupt()\nexcept KeyboardInterrupt: raise ImportError from None",
    "swallowed": "type('T', (), {'__del__': lambda self: interrupt()})()\n"
    "for _ in range(600): time.sleep(0.1)",
}


@pytest.mark.parametrize(
    ("code", "also_absent"),
    [("import kernelmatch.cli.main", ["numpy"]), ("from kernelmatch import *", [])],
)
def test_importing_loads_no_heavy_library(code, also_absent):
    probe = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    loaded = set(subprocess.run(probe, capture_output=True, text=True, check=True).stdout.split())
    heavy = {"cupy", "pycuda", "pyopencl", "numba", "cv2", "pandas", "astropy", "matplotlib"}
    assert not loaded & {*heavy, *also_absent}


@pytest.mark.parametrize("how", INTERRUPTED_IMPORTS)
def test_ctrl_c_during_start_up_is_quiet(tmp_path, how):
    head = "import signal, time\ndef interrupt(): signal.raise_signal(signal.SIGINT)\n"
    (tmp_path / "typer.py").write_text(head + INTERRUPTED_IMPORTS[how] + "\nprint('went on')")
    done = subprocess.run(
        [*COMMAND, "list"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")
