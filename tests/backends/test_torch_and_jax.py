"""What is particular to PyTorch and JAX, which run on a card or else on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest
from backend_names import BUILT_IN_BACKENDS, OPTIONAL_BACKENDS, opened
from sample_plugins import shapes

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.abilities.settings import KernelSettings
from kernelmatch.backends.cuda import driver, with_cpu_fallback
from kernelmatch.backends.torch_backend import TorchBackend
from kernelmatch.backends.torch_backend.compiler import CompiledFunction
from kernelmatch.core.errors import NoSuchDeviceError, UnavailableError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.verifier import WrongResultError, verify_probes

pytestmark = pytest.mark.slow


@pytest.fixture(params=OPTIONAL_BACKENDS)
def backend(request):
    return opened(request.param)


def test_colours_differ_and_apply_prefers_any_other_library():
    assert len({library.colour for library in BACKENDS.values()}) == len(BACKENDS)
    ranks = {name: backend_class(name).default_rank(1 << 20, False) for name in BACKENDS}
    assert min(map(ranks.get, OPTIONAL_BACKENDS)) > max(map(ranks.get, BUILT_IN_BACKENDS))


def test_a_device_is_chosen_by_number_or_name_and_an_absent_card_is_no_cpu():
    chosen = [
        with_cpu_fallback.choose_card(["A100", "H100"], wanted, "")
        for wanted in (None, "1", "h1", "cpu")
    ]
    assert chosen == [0, 1, 1, None]
    assert with_cpu_fallback.choose_card([], None, "") is None
    for cards, wanted in ((["A100"], "1"), ([], "A100")):
        with pytest.raises(NoSuchDeviceError):
            with_cpu_fallback.choose_card(cards, wanted, "")


def test_it_takes_a_card_or_says_why_not(backend):
    has_card = bool(with_cpu_fallback.card_names())
    explained = any("runs on the CPU and not on" in note for note in backend.record.notes)
    assert (backend.device.is_gpu or explained) == has_card


def test_the_cpu_can_be_asked_for_and_is_labelled(backend):
    on_cpu = open_backend(backend.name, "cpu")
    on_cpu.self_test()
    assert on_cpu.record.label.endswith("(CPU)") and not on_cpu.device.is_gpu


def test_products_keep_all_of_float32(backend):
    x = np.full((256, 256), 1 + 2**-14, np.float32)  # TF32 would round it to 1.
    arrays = [*map(backend.to_device, (x, np.eye(256, dtype=np.float32)))]
    product = backend.bind_arguments(lambda a, b: a @ b, arrays, {})()
    np.testing.assert_array_equal(backend.to_host(product), x)


def test_a_setting_that_a_kernel_changes_can_be_put_back(backend):
    others = {
        "torch": {"torch threads": 37, "torch matmul": "medium", "torch cudnn": False},
        "jax": {"jax_enable_x64": True, "jax_default_matmul_precision": "bfloat16"},
    }
    for name, other in others[backend.name].items():
        setting = backend.global_settings()[name]
        before = setting.read()
        setting.write(other)
        changed = setting.read()
        setting.write(before)
        assert changed == other != before == setting.read()


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x: (3 * x[:1]).expand(x.shape), "returned a lazy view"),
        (lambda x: (-3 * x)._neg_view(), "cannot download"),
        (lambda x: (3 * x).bfloat16(), "returned the wrong dtype"),
        (lambda x: (3 * x).to("meta"), "returned something other than an array"),
    ],
)
def test_a_tensor_that_skips_work_is_wrong(kernel, fault):
    with pytest.raises(WrongResultError, match=fault):
        verify_probes(opened("torch"), shapes.triple, CompiledKernel(kernel, returns=True))


def test_torch_refuses_a_graph_with_arrays_on_the_host():
    opened("torch")
    import torch

    def shifted(x, uses_host):
        return x + np.arange(9.0).sum() if uses_host else x + 1

    x = torch.empty(3, device="meta")
    compiled = CompiledFunction(shifted, x.device, KernelSettings())
    compiled._require_graph_on_device((x,), {"uses_host": False})
    with pytest.raises(RuntimeError, match="part of it would run on the host"):
        compiled(x, uses_host=True)


def test_inspecting_a_graph_runs_nothing_and_leaves_the_function_compilable():
    backend = opened("torch")

    def increment(x):
        x += 1

    x = backend.to_device(np.zeros(3))
    compiled = CompiledFunction(increment, x.device, KernelSettings())
    compiled._require_graph_on_device((x,), {})
    assert x.tolist() == [0, 0, 0]
    compiled(x)
    assert x.tolist() == [1, 1, 1]


@pytest.fixture
def torch(monkeypatch):
    """Return PyTorch with no GPU of any kind, until a test gives it one."""
    opened("torch")
    import torch

    monkeypatch.setattr(with_cpu_fallback, "card_names", list)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return torch


@pytest.mark.parametrize(
    ("build", "version", "reason"),
    [
        (None, (13, 0), "built without CUDA"),
        ("13.0", (12, 4), r"driver is too old: it runs CUDA 12\.4"),
        ("12.8", (13, 0), "does not start"),
    ],
)
def test_torch_says_why_it_leaves_a_card_unused(torch, monkeypatch, build, version, reason):
    monkeypatch.setattr(with_cpu_fallback, "card_names", lambda: ["NVIDIA T4"])
    monkeypatch.setattr(driver, "supported_version", lambda: version)
    monkeypatch.setattr(torch.version, "cuda", build)
    for wanted in ("0", "T4"):
        with pytest.raises(UnavailableError, match=reason) as caught:
            TorchBackend(wanted)
    record = TorchBackend(None).record
    assert record.label.endswith("(CPU)")
    assert f"not on NVIDIA T4, because {caught.value.cause}" in record.notes[0]


@pytest.mark.parametrize("kind", ["ROCm", "XPU", "MPS"])
def test_torch_names_another_vendors_gpu_that_it_leaves_unused(torch, monkeypatch, kind):
    module = {"ROCm": torch.cuda, "XPU": torch.xpu, "MPS": torch.backends.mps}[kind]
    monkeypatch.setattr(module, "is_available", lambda: True)
    monkeypatch.setattr(module, "get_device_name", lambda index: "a card", raising=False)
    monkeypatch.setattr(torch.version, "hip", "6.4" if kind == "ROCm" else None)
    record = TorchBackend(None).record
    assert record.label.endswith("(CPU)")
    assert "runs on the CPU and not on" in record.notes[0] and f"({kind})" in record.notes[0]


def test_torch_does_not_open_on_a_card_that_its_build_has_no_code_for(torch, monkeypatch):
    def launch(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    def open_device(self, *args):
        self.card = SimpleNamespace(ordinal=0)

    for name in ("activate", "add_note"):
        monkeypatch.setattr(TorchBackend, name, lambda *args: None)
    monkeypatch.setattr(TorchBackend, "open_device", open_device)
    monkeypatch.setattr(torch, "ones", launch)
    with pytest.raises(UnavailableError, match="does not support the card"):
        open_backend("torch", "an old card")
