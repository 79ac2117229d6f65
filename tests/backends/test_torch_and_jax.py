"""What is particular to the libraries that run on a card or on the CPU."""

import numpy as np
import pytest
from backend_names import BUILT_IN_BACKENDS, OPTIONAL_BACKENDS, opened
from sample_plugins import shapes

import kernelmatch as km
from kernelmatch.backends import backend_class
from kernelmatch.backends import cuda_or_cpu_base as either_base
from kernelmatch.core.errors import NoSuchDeviceError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.verifier import WrongResultError, verify_probes


@pytest.fixture(params=OPTIONAL_BACKENDS)
def backend(request):
    return opened(request.param)


def test_colours_differ_and_apply_prefers_any_other_library():
    assert len({each.colour for each in BACKENDS.values()}) == len(BACKENDS)
    ranks = {name: backend_class(name).default_rank(1 << 20, False) for name in BACKENDS}
    assert min(map(ranks.get, OPTIONAL_BACKENDS)) > max(map(ranks.get, BUILT_IN_BACKENDS))


def test_a_device_is_chosen_by_number_or_name_and_an_absent_card_is_no_cpu():
    chosen = [
        either_base.choose_card(["A100", "H100"], each, "") for each in (None, "1", "h1", "cpu")
    ]
    assert chosen == [0, 1, 1, None]
    assert either_base.choose_card([], None, "") is None
    for cards, wanted in ((["A100"], "1"), ([], "A100")):
        with pytest.raises(NoSuchDeviceError):
            either_base.choose_card(cards, wanted, "")


def test_it_takes_a_card_or_says_why_not(backend):
    has_card = bool(either_base.card_names())
    explained = any("runs on the CPU and not on" in note for note in backend.record.notes)
    assert (backend.device.is_gpu or explained) == has_card


def test_the_cpu_can_be_asked_for_and_is_labelled(backend):
    name = f"both/{backend.name}/right"
    run = km.verify(plugins=shapes.__file__, implementations=name, device="cpu", sizes=64)
    assert [case.status for case in run.cases] == ["ok"]
    assert run.backends[0].label.endswith("(CPU)")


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
        knob = backend.global_settings()[name]
        before = knob.read()
        knob.write(other)
        changed = knob.read()
        knob.write(before)
        assert changed == other != before == knob.read()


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

    from kernelmatch.backends.torch_compiling import CompiledFunction

    place = torch.device("meta")
    compiled = CompiledFunction(lambda x: x + np.arange(9.0).sum(), place, lambda: False)
    with pytest.raises(RuntimeError, match="part of it would run on the host"):
        compiled(torch.empty(3, device=place))
