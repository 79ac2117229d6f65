"""Spares most tests the verifier's waits and repeats, which only a few of them are about."""

import pytest

from kernelmatch.verification import verifier


@pytest.fixture(autouse=True)
def _quick_verifier(request, monkeypatch):
    if "real_waits" not in request.fixturenames:
        monkeypatch.setattr(verifier, "_GRACE_SECONDS", 0)
        monkeypatch.setattr(verifier, "_MANY_CALLS", 4)


@pytest.fixture
def real_waits():
    """Ask for this in a test of late work, or of a fault that needs many calls to show."""
