"""`kernelmatch new --from` writes a function and its ports as a plug-in that stands alone."""

import numpy as np
import pytest
import sample_functions
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.functions.excerpt import excerpt_for

X, Y = np.random.default_rng(0).random((2, 40, 60), np.float32)
MINE = """
import numpy as np

FLOOR = 0.25

def lifted(x):
    return np.maximum(x, FLOOR)

def blend(weight, x, y, gain=2):
    return gain * (weight * lifted(x) + (1 - weight) * y)

def factor(a):
    import scipy.linalg

    return scipy.linalg.cho_factor(a)[0]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def export(*words):
    result = CliRunner().invoke(app, ["new", "kept", *words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.slow
def test_exported_ports_work_without_the_original_file_or_the_compiler(folder):
    np.save("x.npy", X)
    np.save("y.npy", Y)
    export("--from=mine.py:blend", "--input", "x.npy", "y.npy", "--param", "weight=0.3")
    (folder / "mine.py").unlink()
    text = (folder / "kept.py").read_text()
    assert "kernelmatch." not in text and "def lifted(x)" in text and "cholesky" not in text
    # Each of these calls first verifies its implementation on the plug-in's own probes.
    for name in ("numpy/plain", "numba-cpu/ported"):
        got = km.apply("kept", X, Y, weight=0.9, plugins="kept.py", implementation=name)
        np.testing.assert_allclose(got, 2 * (0.9 * np.maximum(X, 0.25) + 0.1 * Y), 1e-6)


@pytest.mark.slow
def test_the_examples_are_saved_where_random_values_will_not_do(folder):
    np.save("a.npy", *sample_functions.EXAMPLES[sample_functions.factor])
    printed = export("--from=mine.py:factor", "--input=a.npy")
    assert "kept.npz" in printed and "no port for" in printed
    (case,) = km.verify(plugins=folder / "kept.py").cases
    assert (case.backend, case.implementation, case.status) == ("numpy", "plain", "ok")


def test_an_excerpt_has_what_the_function_needs_and_no_more(tmp_path):
    (file := tmp_path / "script.py").write_text(
        "import os\nimport numpy as np\nfrom math import pi\n\n"
        "# Per band.\nGAINS = {}\nGAINS['red'] = pi\nimage = np.load('large.npy')\n\n"
        "def gain(band):\n    return GAINS[band]\n\n"
        "def unused():\n    return os.getcwd()\n\n"
        "def scale(image):\n    return np.abs(image) * gain('red')\n\n"
        "if __name__ == '__main__':\n    GAINS = None\nprint(scale(image))\n"
    )
    excerpt = excerpt_for(file, "scale")
    assert excerpt.imports == ["import numpy as np", "from math import pi"]
    assert excerpt.names == {"np", "pi", "GAINS", "gain", "scale"}
    assert excerpt.body.startswith("# Per band.\nGAINS = {}\nGAINS['red'] = pi\n\n\ndef gain")
