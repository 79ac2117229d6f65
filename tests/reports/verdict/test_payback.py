"""A verdict says how many calls repay the transfer and the compile time."""

from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    on_gpu,
    reason_with,
    verdict_of,
)


def test_no_way_to_win_is_offered_where_there_is_none():
    slow = on_gpu(kernel=1e-3, resident=8.1e-3, roundtrip_pinned=14e-3)
    assert "never repays its transfer" in verdict_of(NUMPY, NUMBA, slow).reasons[-1]


def test_the_gpu_code_that_repays_its_transfer_soonest_is_named():
    slow_copies = on_gpu("pycuda/plain", resident=40e-6, roundtrip=0.1)
    verdict = verdict_of(NUMPY, NUMBA, slow_copies, on_gpu())
    assert reason_with(verdict, "from 3 calls on resident data (cupy/tuned, 50.0 µs a call)")


def test_calls_that_pay_for_the_transfer_and_the_compile():
    # A call saves 7.95 ms. The copies cost 19.95 ms. With cheap copies, a call saves 6 ms.
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(first_call=0.80005))
    assert reason_with(verdict, "from 3 calls on resident data")
    assert "saves 7.95 ms a call over numba-cpu/plain" in findings_on(verdict, "Transfer cost")
    assert "the copies cost 19.9 ms" in findings_on(verdict, "Transfer cost")
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(roundtrip=2e-3, first_call=0.80005))
    assert reason_with(verdict, "Compiling takes 800 ms, which is repaid from 134 calls")
    assert "134 calls" in findings_on(verdict, "Compile cost")
    assert "with transfer saves 6.00 ms over numba-cpu/plain" in findings_on(
        verdict, "Compile cost"
    )
    assert not findings_on(verdict, "Transfer cost")
