"""Fixtures for the tests of plain functions."""

import pytest

from kernelmatch.verification import verifier


@pytest.fixture(autouse=True)
def quick_verifier(monkeypatch):
    """Shorten the in-process checks for races and late work, which have their own tests."""
    monkeypatch.setattr(verifier, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(verifier, "_MANY_CALLS", 4)
