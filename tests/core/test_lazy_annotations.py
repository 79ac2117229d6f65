"""From Python 3.14 on, an annotation may name something that does not exist at run time."""

import sys

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.core.fingerprint import Fingerprint

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated")

FUNCTION = "def scale(x: Missing, gain: Missing = 2) -> Missing:\n    return x * gain\n"
PLUGIN = """
import kernelmatch as km

def noise(shape: Missing, rng: Missing):
    return rng.random(shape)

@km.operation(inputs=noise)
def double(x: Missing) -> Missing:
    return 2 * x

@km.implementation("double", backend="numpy", returns=True)
def plain(device: Missing):
    def kernel(x: Missing):
        return x + x
    return kernel
"""


def test_a_plugin_with_such_annotations_is_verified(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    assert km.verify(plugins=tmp_path / "mine.py", sizes="8x8").ok


def test_a_function_with_such_annotations_keeps_its_routes_and_ports():
    exec(FUNCTION, script := {"__name__": "__main__"})
    x = np.random.default_rng(0).random((8, 9), np.float32)
    run = km.verify(script["scale"], inputs=[x], backends=["numpy", "numba-cpu"])
    passed = {case.implementation for case in run.cases if case.status == "ok"}
    assert passed >= {"plain", "as_is", "ported"}, [case.reason for case in run.cases]
    np.testing.assert_array_equal(km.apply(script["scale"], x, backend="numba-cpu"), 2 * x)


def test_reading_the_annotations_of_a_class_leaves_its_fingerprint():
    exec("class Tile:\n    rows: int = 2\n", script := {"__name__": "__main__"})
    before = Fingerprint().digest(script["Tile"])
    assert script["Tile"].__annotations__ == {"rows": int}
    assert Fingerprint().digest(script["Tile"]) == before
