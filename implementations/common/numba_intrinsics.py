"""GPU instructions that the tuned Numba CUDA kernels need and that Numba has no way to write.

Each function returns an intrinsic to call from a kernel. Numba is imported only then, so that the
other implementations load without it.

Numba assumes that an array is aligned only to its elements, so it never merges neighbouring
accesses. The wide accesses here promise alignment to their whole size, which holds for a whole
contiguous allocation but not for every slice of one. Their index counts the array's elements, and
must land on such a boundary. With `index_vectors`, it counts whole vectors instead.
"""

from typing import Any

from .sorting_networks import Network


def _address(
    context: Any, builder: Any, signature: Any, args: Any, vector: Any, index_vectors: bool
) -> Any:
    """Return a pointer to the LLVM type `vector`, for the arguments (array, index)."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    if index_vectors:
        return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]])
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def vector_loader(dtype: str, count: int, index_vectors: bool = False) -> Any:
    """Return `load(array, index)`, which reads a tuple of `count` values in one access."""
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    vector = types.UniTuple(getattr(types, dtype), count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = context.get_value_type(vector)
        source = _address(context, builder, signature, args, llvm_type, index_vectors)
        return builder.load(source, align=count * vector.dtype.bitwidth // 8)

    @intrinsic
    def load(typing_context: Any, array: Any, index: Any) -> Any:
        return vector(array, types.int64), emit

    return load


def vector_storer(dtype: str, count: int, index_vectors: bool = False) -> Any:
    """Return `store(array, index, values)`, which writes `count` values in one access."""
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    vector = types.UniTuple(getattr(types, dtype), count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = _address(context, builder, signature, args, args[2].type, index_vectors)
        builder.store(args[2], target, align=count * vector.dtype.bitwidth // 8)
        return context.get_dummy_value()

    @intrinsic
    def store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
        return types.none(array, types.int64, vector), emit

    return store


def uint64_adder() -> Any:
    """Return `add(array, index, value)`, which adds atomically to the index-th 64 bits of `array`.

    The array must be in global memory. cuda.atomic.add would wait for the old value, which
    halves its rate.
    """
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = _address(context, builder, signature, args, ir.IntType(64), index_vectors=True)
        asm_type = ir.FunctionType(ir.VoidType(), [target.type, ir.IntType(64)])
        builder.asm(asm_type, "red.global.add.u64 [$0], $1;", "l,l", [target, args[2]], True)
        return context.get_dummy_value()

    @intrinsic
    def add(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
        return types.none(array, types.int64, types.uint64), emit

    return add


def flushing_rsqrt() -> Any:
    """Return `rsqrt(x)` as one instruction, which flushes subnormal numbers to zero.

    libdevice's takes four instructions, and `fastmath` would also give up NaN.
    """
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        asm_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()])
        return builder.asm(asm_type, "rsqrt.approx.ftz.f32 $0, $1;", "=f,f", args, False)

    @intrinsic
    def rsqrt(typing_context: Any, value: Any) -> Any:
        return types.float32(types.float32), emit

    return rsqrt


def unrolled_network(slots: int, network: Network, nan_to_infinity: bool = False) -> Any:
    """Return `order(array)`, which runs a sorting network on a local float32 array, in place.

    An array stays in registers only if every index is a constant, and Numba cannot be told to
    unroll a loop as long as a network. So this writes the steps out as the kernel compiles.
    """
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        pointers = [builder.gep(data, [context.get_constant(types.intp, k)]) for k in range(slots)]
        binary = types.float32(types.float32, types.float32)
        minimum, maximum = context.get_function(min, binary), context.get_function(max, binary)
        values = [builder.load(pointer) for pointer in pointers]
        if nan_to_infinity:
            infinity = context.get_constant(types.float32, float("inf"))
            values = [minimum(builder, (value, infinity)) for value in values]
        for low, high in network:
            pair = values[low], values[high]
            values[low], values[high] = minimum(builder, pair), maximum(builder, pair)
        for value, pointer in zip(values, pointers, strict=True):
            builder.store(value, pointer)
        return context.get_dummy_value()

    @intrinsic
    def order(typing_context: Any, array: Any) -> Any:
        return types.none(array), emit

    return order
