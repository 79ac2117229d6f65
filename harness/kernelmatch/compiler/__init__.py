"""Turning a NumPy function into the source of a plug-in's kernels."""

from kernelmatch.compiler.ports import Ports, write_ports
from kernelmatch.compiler.refusal import UnportableError

__all__ = ["Ports", "UnportableError", "write_ports"]
