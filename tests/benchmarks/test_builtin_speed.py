"""Every built-in implementation as a benchmark: pytest tests/benchmarks [-k log10]"""

import pytest


@pytest.mark.kernelmatch()
def test_builtin(kernelmatch_benchmark):
    kernelmatch_benchmark()
