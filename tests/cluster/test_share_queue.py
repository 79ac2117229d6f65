"""Handing out shares among the Dask workers of one kind."""

from kernelmatch.cluster.shares import ShareQueue
from kernelmatch.core.ids import PlanShare


def test_a_lost_share_comes_back_but_is_tried_only_twice():
    share = PlanShare("log10", "")
    queue = ShareQueue("card", [share])
    assert [queue.take(), queue.take()] == [share, None]
    queue.mark_lost(share, "it left")
    assert queue.take() == share
    queue.mark_lost(share, "it left")
    assert queue.take() is None
    assert queue.missing == {share: "2 workers were lost while they had it"}
