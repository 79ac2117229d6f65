"""Errors that kernels find. A thread writes a code to the status, and the host raises later."""

import numpy as np

from kernelmatch.compiler.ir.values import KernelFault
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Node, by_parts, node


class FaultTable:
    """The faults of one port, which are numbered from 1 as they are first met."""

    def __init__(self) -> None:
        self.status = DeviceBuffer("status", (), np.dtype(np.int32), is_scratch=True)
        self.codes: dict[KernelFault, int] = {}

    def code_of(self, fault: KernelFault) -> int:
        return self.codes.setdefault(fault, len(self.codes) + 1)

    def checked(self, number: Node, condition: Node, fault: KernelFault) -> Node:
        """Return the number if the condition holds. Otherwise it is 0, and the call will fail."""
        if condition.op == "constant" and condition.value:
            return number
        detail = self.status, self.code_of(fault)
        return by_parts(
            lambda part: node("checked", part.dtype, part, condition, detail=detail), number
        )
