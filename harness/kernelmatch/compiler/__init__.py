"""Turns a NumPy function into the source of a plug-in's kernels.

`tracing` runs the function and records the `ir`, with `numpy_ops` and `scipy_ops` for those
libraries' calls. `scheduling` groups the IR into `kernels`, and `codegen` writes those and the
host's code for each library.
"""

from kernelmatch.compiler.ports import Ports, write_ports
from kernelmatch.compiler.refusal import UnportableError
from kernelmatch.compiler.standalone_port import StandalonePort, write_standalone_port

__all__ = ["Ports", "StandalonePort", "UnportableError", "write_ports", "write_standalone_port"]
