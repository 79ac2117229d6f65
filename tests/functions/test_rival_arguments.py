"""A rival is called as its function is."""

from functools import partial

import numpy as np
import pytest

from kernelmatch import KernelmatchError, Unsupported
from kernelmatch.functions.rival_arguments import UsualCall, called_like


def function(u, steps, alpha=0.1):
    pass


def called(rival, *args, given=(), settings=(), **kwargs):
    usual = UsualCall("function", function, {"steps": 2}, given, settings)
    return called_like(usual, rival, "rival")(*args, **kwargs)


def test_the_examples_go_in_order_whatever_their_names():
    assert called(lambda steps, u, alpha=0.1: (steps, u, alpha), "U", steps=2, alpha=3) == (
        "U",
        2,
        3,
    )
    assert called(lambda a, b, c: (a, b, c), "U", steps=2, alpha=3, given=["alpha"]) == ("U", 2, 3)
    assert called(lambda u, *, steps: (u, steps), "U", 2) == ("U", 2)
    assert called(np.add, 1, steps=2, alpha=0.1) == 3


def test_an_argument_of_the_rivals_own_keeps_its_default():
    assert called(lambda x, n, block=256: block, "U", steps=2, alpha=0.1) == 256


def test_a_default_goes_by_name_and_stays_the_rivals_own_unless_the_user_gives_it():
    def blocked(x, n, block=64, alpha=9):
        return block, alpha

    assert called(blocked, "U", steps=2, alpha=0.1) == (64, 9)
    assert called(blocked, "U", steps=2, alpha=0.1, settings=["alpha"]) == (64, 0.1)
    assert called(blocked, "U", steps=2, alpha=3, given=["alpha"]) == (64, 3)


def test_a_partial_keeps_what_it_has_bound():
    def rival(u, steps, alpha=0.1):
        return steps, alpha

    assert called(partial(rival, alpha=5), "U", steps=2, alpha=0.1) == (2, 5)
    assert called(partial(rival, steps=7), "U", steps=2, alpha=0.1) == (7, 0.1)


def test_a_rival_that_lacks_an_argument_declines_other_values():
    with pytest.raises(Unsupported, match="rival takes no other alpha"):
        called(lambda x, n: x, "U", steps=2, alpha=0.2)


def test_too_few_arguments_are_named():
    with pytest.raises(KernelmatchError, match=r"rival\(x\) cannot be called as function\(u, st"):
        called(lambda x: x, "U", steps=2)
