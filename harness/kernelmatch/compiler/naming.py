"""Names that are the user's where they can be, and legal in C, OpenCL and Python."""

import keyword
import re
from collections.abc import Iterable
from itertools import count

from kernelmatch.compiler.ufuncs import C_NAMES

_RESERVED = """
    asm auto bool case catch char const constant default delete do double enum explicit export
    extern false float friend generic global goto half inline int kernel local long mutable
    namespace new operator pipe private protected public register restrict short signed sizeof
    static struct switch template this throw true typedef typename uchar uint ulong union uniform
    unsigned ushort using virtual void volatile xor compl complex imaginary quad read_only
    write_only read_write size_t linux unix main barrier min max abs floor ceil trunc pow fmod fmin
    fmax nanf NAN INFINITY threadIdx blockIdx blockDim gridDim warpSize get_global_id get_local_id
    get_group_id np km cl cuda cupy numba libdevice gpuarray functools range type isinstance tuple
    device out source build scratch index idx_t parameters module program options kernels blocks
    i k n row column plane layer thread lane first last start stop edge size strips folded reduced
    partials shared gap block count chunk preamble SourceModule len round threads strip header
    math error cause
"""
_TAKEN = {
    *_RESERVED.split(),
    *keyword.kwlist,
    *C_NAMES.values(),
    *(f"{each}f" for each in (*C_NAMES.values(), "floor", "ceil", "trunc", "pow", "fmod")),
}
# OpenCL's vector types and constants, our routines, and the axes of many dimensions.
_PATTERNS = re.compile(
    r"(u?(char|short|int|long)|float|double|half|bool)(2|3|4|8|16)|(M|CL|CLK|FLT|DBL)_\w+"
    r"|\w+_[iuf](8|16|32|64)|axis\d+"
)


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = dict.fromkeys(taken)
        """In the order in which they were given out."""

    def fresh(self, wish: str) -> str:
        wish = re.sub(r"\W", "", wish[:24], flags=re.ASCII).lstrip("_0123456789") or "value"
        if wish in _TAKEN or _PATTERNS.fullmatch(wish):
            wish += "_"
        stem = wish.rstrip("_")
        numbered = (f"{stem}_{number}" for number in count(2))
        name = next(n for group in ([wish], numbered) for n in group if n not in self.taken)
        self.taken[name] = None
        return name

    def family(self, wish: str, endings: tuple[str, ...]) -> str:
        """A stem that is free with each of the endings."""
        stems = Namespace()
        while True:
            stem = stems.fresh(wish).rstrip("_")
            if not any(stem + each in self.taken for each in endings):
                self.taken.update(dict.fromkeys(stem + each for each in endings))
                return stem
