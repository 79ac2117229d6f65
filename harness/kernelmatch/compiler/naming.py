"""Names that are the user's where they can be, and legal in C, OpenCL and Python."""

import keyword
import re
from collections.abc import Iterable
from itertools import count

_LANGUAGE_WORDS = """
    asm auto bool case catch char const constant default delete do double enum explicit export
    extern false float friend generic global goto half inline int kernel local long mutable
    namespace new operator pipe private protected public register restrict short signed sizeof
    static struct switch template this throw true typedef typename uchar uint ulong union uniform
    unsigned ushort using virtual void volatile xor compl complex imaginary quad read_only
    write_only read_write size_t linux unix main barrier NAN INFINITY NULL threadIdx blockIdx
    blockDim gridDim warpSize get_global_id get_local_id get_group_id
    range type isinstance tuple len min max abs round pow slice bin enumerate
"""
_MATH_FUNCTIONS = """
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2 exp exp2 expm1 log log2 log10
    log1p sqrt cbrt hypot copysign fabs rint floor ceil trunc pow fmod fmin fmax nan
    erf erfc tgamma lgamma ldexp
"""
_WORDS_OF_PORTS = """
    np km cl cuda cupy numba libdevice gpuarray driver functools math time SourceModule device out
    code build scratch index idx_t parameters module program options kernels blocks header error
    cause download upload list_item result threads strip arrays i k row column plane thread lane
    library lanes member first last start stop edge size strips gap chunk term group groups
    status room_for raise_fault worker max_workers iteration iterations atomic_add atomic_max
    atomic_min atom_add atom_max atom_min atomicAdd atomicMax atomicMin
    random random_generators read prepared launch graphs queue stream chunks spacing l I O
    Unsupported CudaGraphs cupy_module routines
"""
_TAKEN = {
    *_LANGUAGE_WORDS.split(),
    *_WORDS_OF_PORTS.split(),
    *keyword.kwlist,
    *(name + ending for name in _MATH_FUNCTIONS.split() for ending in ("", "f")),
}
# These are OpenCL's vector types and constants, our routines, and the axes of many dimensions.
_PATTERNS = re.compile(
    r"(u?(char|short|int|long)|float|double|half|bool)(2|3|4|8|16)|(M|CL|CLK|FLT|DBL)_\w*[^_]"
    r"|\w+_[biufc](8|16|32|64|128)|axis\d+|threads_\d+"
)


class Namespace:
    """The names that are in use in one scope of a port."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = dict.fromkeys(taken)
        """They are in the order in which they were given out."""

    def fresh(self, wish: str) -> str:
        wish = re.sub(r"\W", "", wish[:24], flags=re.ASCII).lstrip("_0123456789") or "value"
        stem = wish.rstrip("_")
        if _PATTERNS.fullmatch(f"{stem}_2"):  # A numbered name would be reserved too.
            stem = stem.lower()
        if wish in _TAKEN or _PATTERNS.fullmatch(wish):
            wish += "_"
        numbered = (f"{stem}_{number}" for number in count(2))
        name = next(n for group in ([wish], numbered) for n in group if n not in self.taken)
        self.taken[name] = None
        return name

    def family(self, wish: str, endings: tuple[str, ...]) -> str:
        """Return a stem that is free with each of the endings, and take those names."""
        stems = Namespace()
        while True:
            stem = stems.fresh(wish).rstrip("_")
            if not any(stem + ending in self.taken for ending in endings):
                self.taken.update(dict.fromkeys(stem + ending for ending in endings))
                return stem
