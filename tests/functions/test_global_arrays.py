"""A global array that is too large for a port's source travels beside it, and stays private."""

import numpy as np
import pytest
from real_command import kernelmatch

pytestmark = pytest.mark.slow

SOURCE = """
import numpy as np

FLAT_FIELD = 1.2345678 + np.arange(64 * 64.0).reshape(64, 64)

def flatten(image):
    return image / FLAT_FIELD
"""


def test_a_run_and_an_exported_plugin_both_have_it(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((64, 64)))
    chosen, example = "--implementation=pyopencl/ported", "--input=x.npy"
    done = kernelmatch("verify", "mine.py:flatten", chosen, example, "--out=run.json", cwd=tmp_path)
    assert "ok      pyopencl/ported" in done.stdout, done.stdout
    assert "2.2345678" not in (tmp_path / "run.json").read_text()
    done = kernelmatch("new", "kept", "--from=mine.py:flatten", example, cwd=tmp_path)
    assert "kept.globals.npz" in done.stdout
    done = kernelmatch("verify", "--plugin=kept.py", chosen, cwd=tmp_path)
    assert "ok      pyopencl/ported" in done.stdout, done.stdout
