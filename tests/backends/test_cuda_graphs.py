"""Launches become CUDA graphs where they repeat. A fake driver records what would have run."""

from types import SimpleNamespace

import numpy as np
import pytest

from kernelmatch.backends.cuda import driver
from kernelmatch.backends.cuda.graphs import BATCH, CudaGraphs


@pytest.fixture
def card(monkeypatch):
    card = SimpleNamespace(ran=[], direct=0, captured=[])

    def launch(kernel, blocks, arrays, numbers, stream=None):
        work = kernel, blocks, arrays, [number.tobytes() for number in numbers]
        (card.captured[-1] if stream else card.ran).append(work)
        card.direct += not stream

    def call(function, *args):
        if function == "cuStreamBeginCapture_v2":
            card.captured.append([])
        elif function == "cuGraphInstantiateWithFlags":
            args[0]._obj.value = len(card.captured)
        elif function == "cuGraphLaunch":
            card.ran += card.captured[args[0].value - 1]

    monkeypatch.setattr(driver, "call", call)
    graphs = CudaGraphs(launch, int, "stream", 1)

    def run(launches):
        card.ran, card.direct, queue = [], 0, graphs.queue()
        for own in launches:
            queue.launch(*own)
            queue.end_iteration()
        queue.flush()
        assert card.ran == [(*own[:3], [n.tobytes() for n in own[3]]) for own in launches]

    card.run = run
    yield card
    graphs._graphs.clear()  # Otherwise the real driver would be asked to destroy them.


def time_loop(steps, number=0.0, addresses=(16, 32)):
    return [("step", 7, addresses[:: (-1) ** n], (np.float64(number),)) for n in range(steps)]


def test_a_time_loop_is_captured_once_and_replayed(card):
    for _ in range(2):
        card.run(time_loop(5 * BATCH + 6))
        assert (card.direct, [*map(len, card.captured)]) == (0, [BATCH, 6])


def test_no_graph_is_replayed_for_other_numbers_or_addresses(card):
    for changed in {}, {"number": -0.0}, {"number": np.nan}, {"addresses": (16, 48)}:
        card.run(time_loop(2 * BATCH, **changed))
    assert len(card.captured) == 4


def test_launches_that_only_repeat_in_another_call_stay_launches(card):
    for _ in range(3):
        card.run([("step", 7, (16,), (np.int32(n),)) for n in range(3 * BATCH)])
    assert card.captured == []
