"""A rival is called as its function is."""

import numpy as np
import pytest

from kernelmatch import KernelmatchError, Unsupported
from kernelmatch.functions.rival_arguments import with_signature_of


def function(u, steps, alpha=0.1):
    pass


def called(rival, *args, given=(), **kwargs):
    return with_signature_of(function, "function", rival, "rival", given)(*args, **kwargs)


def test_the_examples_go_in_order_whatever_their_names():
    assert called(lambda steps, u, alpha=9: (steps, u, alpha), "U", steps=2, alpha=3) == ("U", 2, 3)
    assert called(lambda a, b, c: (a, b, c), "U", steps=2, alpha=3, given=["alpha"]) == ("U", 2, 3)
    assert called(lambda u, *, steps: (u, steps), "U", 2) == ("U", 2)
    assert called(np.add, 1, steps=2, alpha=0.1) == 3


def test_an_argument_of_the_rivals_own_keeps_its_default():
    assert called(lambda x, n, block=256: block, "U", steps=2, alpha=0.1) == 256


def test_a_rival_that_lacks_an_argument_declines_other_values():
    with pytest.raises(Unsupported, match="rival has no argument alpha"):
        called(lambda x, n: x, "U", steps=2, alpha=0.2)


def test_too_few_arguments_are_named():
    with pytest.raises(KernelmatchError, match=r"rival\(x\) cannot be called as function\(u, st"):
        called(lambda x: x, "U", steps=2)
