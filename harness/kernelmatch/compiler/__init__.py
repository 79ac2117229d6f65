"""Turns a NumPy function into the source of a plug-in's kernels.

`tracing` runs the function and records the `ir`, with `numpy_ops` and `scipy_ops` for those
libraries' calls. `scheduling` groups the IR into `kernels`, and `codegen` writes those and the
host's code for each library.
"""

from kernelmatch.compiler.ports import Ports, write_ports
from kernelmatch.compiler.refusal import UnportableError

__all__ = ["Ports", "UnportableError", "write_ports"]
