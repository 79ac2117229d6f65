"""The harness's own CUDA code, as far as NVIDIA's compilers can check it without a driver."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kernelmatch.backends import cuda as cuda_package
from kernelmatch.backends.numba_shared.cache import NumbaCodeCache


@pytest.mark.parametrize(
    ("file", "kernels"),
    [
        ("timer.ptx", {"block_stream", "flush_l2"}),
        ("kernels.ptx", {"copy_bytes", "compare_bytes", "widen"}),
    ],
)
def test_the_ptx_assembles(file, kernels):
    core = pytest.importorskip("cuda.core")
    ptx = core.ObjectCode.from_ptx(Path(cuda_package.__file__).with_name(file).read_bytes())
    cubin = core.Linker(ptx, options=core.LinkerOptions(arch="sm_90")).link("cubin").code
    assert set(re.findall(r"\.text\.(\w+)", bytes(cubin).decode("latin-1"))) == kernels


def test_a_cached_numba_kernel_is_inlined_and_compiled_once(tmp_path, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda
    from numba.cuda import dispatcher
    from numba.cuda.cudadrv import devices

    card, launched = SimpleNamespace(id=0, compute_capability=(9, 0)), []
    monkeypatch.setenv("KERNELMATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(devices, "get_context", lambda: SimpleNamespace(device=card))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: card)
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda kernel: kernel.library.get_cubin())
    monkeypatch.setattr(dispatcher._Kernel, "launch", lambda *args: launched.append(args))

    @cuda.jit(launch_bounds=64)
    def double(x):
        x[cuda.grid(1)] *= 2

    def launch_and_list_entries():
        launch = double[256, 64]
        NumbaCodeCache("a card").wrap(lambda x: launch(x))(np.ones(64))
        return {path.name: path.stat().st_ino for path in tmp_path.iterdir()}

    entries = launch_and_list_entries()
    assert len(entries) == 1 and launch_and_list_entries() == entries
    assert [args[2:4] for args in launched] == [((256, 1, 1), (64, 1, 1))] * 2
    ptx = launched[0][0].inspect_asm(card.compute_capability)
    assert ".maxntid 64" in ptx and not re.search(r"\bcall(\.uni)?\s", ptx)
