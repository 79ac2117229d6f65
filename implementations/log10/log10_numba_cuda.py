import math
from typing import Any

import kernelmatch as km

from .log10_launch import SPACE

THREADS = 256


@km.implementation("log10", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one pixel a thread."""
    from numba import cuda

    @cuda.jit
    def log10(out: Any, image: Any) -> None:
        i = cuda.grid(1)
        if i < image.size:
            out.flat[i] = math.log10(image.flat[i])

    return lambda out, image: log10[math.ceil(image.size / THREADS), THREADS](out, image)


@km.implementation("log10", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a thread, moved by 16-byte loads and stores written as intrinsics."""
    from numba import cuda

    load_quad, store_quad = quad_access()

    @cuda.jit
    def log10(out: Any, image: Any) -> None:
        quad = cuda.grid(1)
        if 4 * quad + 4 <= image.size:
            a, b, c, d = load_quad(image, quad)
            store_quad(out, quad, (math.log10(a), math.log10(b), math.log10(c), math.log10(d)))
        else:
            for i in range(4 * quad, image.size):
                out.flat[i] = math.log10(image.flat[i])

    return lambda out, image: log10[math.ceil(image.size / (4 * threads)), threads](out, image)


def quad_access() -> tuple[Any, Any]:
    """`load(array, quad)` and `store(array, quad, values)` for four float32 values at a time.

    Numba assumes 4-byte alignment, so it never merges neighbouring accesses. These promise 16,
    which holds for a whole contiguous allocation but not for every slice of one.
    """
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    four_floats = types.UniTuple(types.float32, 4)

    def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        quads = builder.bitcast(array.data, ir.ArrayType(ir.FloatType(), 4).as_pointer())
        return builder.gep(quads, [arguments[1]])

    @intrinsic
    def load(typing_context: Any, array: Any, quad: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(address(context, builder, signature, arguments), align=16)

        return four_floats(array, types.int64), emit

    @intrinsic
    def store(typing_context: Any, array: Any, quad: Any, values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            builder.store(arguments[2], address(context, builder, signature, arguments), align=16)
            return context.get_dummy_value()

        return types.none(array, types.int64, four_floats), emit

    return load, store
