"""Stands in for CuPy and the CUDA driver, with NumPy's functions on the host's memory.

cuBLAS keeps its own conventions here: it takes addresses, and matrices that are stored by columns.
"""

import ctypes
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np

from kernelmatch.backends.cuda import driver


class CardArray(np.ndarray):
    """An array that gives its address as CuPy's do."""

    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))
    __cuda_array_interface__ = property(lambda self: self.__array_interface__)


def _at(shape, dtype, address):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address)).view(CardArray)


def _gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    def matrix(address, rows, columns, leading, is_flipped):
        rows, columns = (columns, rows) if is_flipped else (rows, columns)
        assert leading >= rows
        stored = _at((columns, leading), dtype, address).T[:rows]
        return stored.T if is_flipped else stored

    assert (_at((), dtype, alpha), _at((), dtype, beta)) == (1, 0)
    matrix(c, m, n, ldc, 0)[...] = matrix(a, m, k, lda, flip_a) @ matrix(b, k, n, ldb, flip_b)


def _batched_gemm(dtype, *arguments):
    *head, a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count = arguments
    for offset in np.arange(count) * np.dtype(dtype).itemsize:
        own_a, own_b, own_c = map(int, (a, b, c) + offset * np.array([a_step, b_step, c_step]))
        _gemm(dtype, *head, own_a, lda, own_b, ldb, beta, own_c, ldc)


def _plan(example, axes):
    def fft(a, out, direction):
        assert a.shape == out.shape == example.shape
        inverse = partial(np.fft.ifftn, norm="forward")
        out[...] = (np.fft.fftn if direction == -1 else inverse)(a, axes=axes)

    return SimpleNamespace(fft=fft)


def _driver_call(function, *args):
    if function != "cuCtxSynchronize":
        ctypes.memmove(*(argument.value for argument in args))


def install(patch, has_libraries=True):
    """Returns an object with the methods of a backend that the tests of routines use."""
    cublas = SimpleNamespace(CUBLAS_OP_N=0, CUBLAS_OP_T=1)
    cublas.CUBLAS_DEFAULT_MATH = cublas.CUBLAS_POINTER_MODE_HOST = 0
    cublas.setMathMode = cublas.setPointerMode = lambda handle, mode: None
    for letter, dtype in zip("sdcz", "fdFD", strict=True):
        setattr(cublas, f"{letter}gemm", partial(_gemm, dtype))
        setattr(cublas, f"{letter}gemmStridedBatched", partial(_batched_gemm, dtype))
    cuda = SimpleNamespace(
        cublas=cublas,
        cufft=SimpleNamespace(CUFFT_FORWARD=-1, CUFFT_INVERSE=1),
        cusolver=None,
        thrust=None,
        get_cublas_handle=int,
        Stream=SimpleNamespace(null=nullcontext()),
        runtime=SimpleNamespace(getDevice=int),
        UnownedMemory=lambda address, *_: address,
        MemoryPointer=int.__add__,
    )
    own = {"cuda": cuda, "ndarray": _at, "argsort": partial(np.argsort, stable=True)}
    cupy = SimpleNamespace(**{**vars(np), "fft": np.fft, **own})
    patch.setitem(sys.modules, "cupy", cupy if has_libraries else None)
    patch.setitem(sys.modules, "cupyx", SimpleNamespace(errstate=lambda linalg: nullcontext()))
    patch.setitem(sys.modules, "cupyx.scipy.fft", SimpleNamespace(get_fft_plan=_plan))
    patch.setattr(driver, "call", _driver_call)
    return SimpleNamespace(
        name="pycuda",
        device=None,
        to_device=lambda array: array.copy().view(CardArray),
        to_host=np.asarray,
    )
