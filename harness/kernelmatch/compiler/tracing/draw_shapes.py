"""The shapes of NumPy's draws, so that a loop can carry one and kernels can fuse around it."""

from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING

_BY_SIZE_POSITION = (
    "random random_sample sample ranf standard_normal standard_exponential standard_cauchy",
    "chisquare exponential geometric logseries pareto poisson power rayleigh standard_gamma "
    "standard_t weibull zipf choice dirichlet",
    "beta binomial f gamma gumbel integers laplace logistic lognormal negative_binomial "
    "noncentral_chisquare normal randint uniform vonmises wald multinomial multivariate_normal",
    "hypergeometric noncentral_f triangular",
)
_SIZE_POSITIONS = {name: n for n, names in enumerate(_BY_SIZE_POSITION) for name in names.split()}
_VECTOR_ARGUMENTS = {
    "dirichlet": (0, "alpha"),
    "multinomial": (1, "pvals"),
    "multivariate_normal": (0, "mean"),
}
"""Each sample of these is as long as the argument at this position, or of this name."""


def shape_of_draw(method: str, args: list[Any], kwargs: dict[str, Any]) -> Shape | None:
    """Return the shape of the result, or None if only the call can tell.

    The size among the arguments is replaced by its lengths, so that the call uses the same ones.
    """
    if method in ("rand", "randn"):
        shape = _required_shape(args)
        args[:] = map(HostNumber.of_index, shape)
        return shape
    if method in ("permutation", "permuted") and args:
        return as_array(args[0]).read().shape or _required_shape(args[0])
    if method not in _SIZE_POSITIONS:
        return None
    position = _SIZE_POSITIONS[method]
    sample = _shape_of_sample(method, args, kwargs)
    size = _argument(args, kwargs, position, "size")
    if sample is None:
        return None
    if size is None:
        if method == "choice" or method in _VECTOR_ARGUMENTS:
            return None if method == "multinomial" else sample
        parameters = [*args[:position], *kwargs.values()]
        arrays = [p for p in parameters if isinstance(p, TracedArray | np.ndarray | list | tuple)]
        return build.broadcast_shapes(*(as_array(p).read().shape for p in arrays)) if arrays else ()
    shape = _required_shape(size)
    lengths = tuple(map(HostNumber.of_index, shape))
    if position < len(args):
        args[position] = lengths
    else:
        kwargs["size"] = lengths
    return shape + sample


def _shape_of_sample(method: str, args: list[Any], kwargs: dict[str, Any]) -> Shape | None:
    if method in _VECTOR_ARGUMENTS:
        return as_array(_argument(args, kwargs, *_VECTOR_ARGUMENTS[method])).read().shape[-1:]
    if method != "choice":
        return ()
    if _argument(args, kwargs, 4, "axis") is not None:
        return None
    return as_array(_argument(args, kwargs, 0, "a")).read().shape[1:]


def _argument(args: list[Any], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def _required_shape(size: Any) -> Shape:
    is_sequence = isinstance(size, tuple | list) or getattr(size, "ndim", 0) > 0
    shape = tuple(map(index_of, size if is_sequence else (size,)))
    for length in shape:
        RECORDING.get().require(length)
    return shape
