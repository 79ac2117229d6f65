"""The routines of the CUDA ports: NVIDIA's libraries, through CuPy, on the port's own memory."""

from collections.abc import Callable
from ctypes import c_size_t, c_uint64, c_void_p
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kernelmatch.backends.cuda import driver
from kernelmatch.backends.routines.base import NeedsNumpyError, RoutineArray, Routines
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Device

_LIBRARIES = {"matmul": "cuBLAS", "fft": "cuFFT", "sort": "Thrust", "argsort": "Thrust"}
_SOLVER = "cuSOLVER"
_BLAS_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_MAX_PLANS = 16
_MAX_PLANNED_AXES = 3


class CudaRoutines(Routines):
    """CuPy works in the current context, and on the stream that the port's kernels are on."""

    def __init__(self, device: Device, stream_handle: int = 0) -> None:
        super().__init__(device)
        self._stream_handle = stream_handle
        self._lacking: dict[str, str] = {}
        self._plan = lru_cache(_MAX_PLANS)(_complex_plan)

    def lacking_library(self, routine: str) -> str:
        if routine not in self._lacking:
            self._lacking[routine] = _lacking(_LIBRARIES.get(routine, _SOLVER))
        return self._lacking[routine]

    @cached_property
    def _cupy(self) -> Any:
        import cupy

        return cupy

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream_handle

    @cached_property
    def _stream(self) -> Any:
        streams = self._cupy.cuda.Stream
        return streams.from_external(self) if self._stream_handle else streams.null

    def _run(self, routine: str, out: RoutineArray, *arrays: RoutineArray, **options: Any) -> str:
        with self._stream:
            views = [*map(self._view, (out, *arrays))]
            if routine in _LIBRARIES:
                getattr(self, f"_{routine}")(*views, **options)
            else:
                self._linalg(routine, *views, **options)
        return _LIBRARIES.get(routine, _SOLVER)

    def _view(self, array: RoutineArray) -> Any:
        # `cupy.asarray` would wait for the stream that Numba's arrays name.
        cuda, nbytes = self._cupy.cuda, array.size * array.dtype.itemsize
        address = driver.address_of(array.buffer)
        memory = cuda.UnownedMemory(address, nbytes, array.buffer, cuda.runtime.getDevice())
        return self._cupy.ndarray(array.shape, array.dtype, cuda.MemoryPointer(memory, 0))

    def _matmul(self, out: Any, a: Any, b: Any, transposed: str = "") -> None:
        """Call cuBLAS itself, since `cupy.matmul` may be set to round float32 to TF32."""
        if not a.size:
            out.fill(0)
            return
        cublas, handle = self._cupy.cuda.cublas, self._cupy.cuda.get_cublas_handle()
        count, rows, columns = out.shape
        depth = a.size // (count * rows)
        one, zero = np.ones(1, out.dtype), np.zeros(1, out.dtype)
        # cuBLAS stores by columns, so it is asked for the transpose, which is b.T @ a.T.
        flags = (cublas.CUBLAS_OP_T if name in transposed else cublas.CUBLAS_OP_N for name in "ba")
        first, second, result = ((x.data.ptr, x.shape[2], x.size // count) for x in (b, a, out))
        head = handle, *flags, columns, rows, depth, one.ctypes.data
        gemm = f"{_BLAS_LETTERS[out.dtype.name]}gemm"
        cublas.setMathMode(handle, cublas.CUBLAS_DEFAULT_MATH)
        cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
        if count == 1:
            getattr(cublas, gemm)(*head, *first[:2], *second[:2], zero.ctypes.data, *result[:2])
        else:
            batched = getattr(cublas, f"{gemm}StridedBatched")
            batched(*head, *first, *second, zero.ctypes.data, *result, count)

    def _fft(
        self, out: Any, a: Any, function: str, s: tuple[int, ...], axes: tuple[int, ...]
    ) -> None:
        fft, name = self._cupy.fft, function.rpartition(".")[2]
        is_trailing = sorted(axes) == [*range(a.ndim)][-min(len(axes), _MAX_PLANNED_AXES) :]
        if name in ("fftn", "ifftn") and a.shape == out.shape and is_trailing:
            cufft = self._cupy.cuda.cufft
            direction = cufft.CUFFT_FORWARD if name == "fftn" else cufft.CUFFT_INVERSE
            # A plan writes straight to `out`, which saves a copy.
            self._plan(a.shape, a.dtype, len(axes)).fft(a, out, direction)
            return
        # CuPy ignores a tuple of lengths that equals the shape, whichever axes they are for.
        lengths = [*s]
        if name != "irfftn":
            norm = "forward" if name == "ifftn" else "backward"
            out[...] = getattr(fft, name)(a, lengths, axes, norm)
            return
        # NumPy ignores the imaginary parts of the first and the Nyquist terms. cuFFT's result is
        # undefined unless they are zero, which they only become after the other axes' transforms.
        half = fft.ifftn(a, lengths[:-1], axes[:-1], "forward") if axes[1:] else a.copy()
        for term in (0,) if s[-1] % 2 else (0, s[-1] // 2):
            half.imag[(*[slice(None)] * axes[-1], slice(term, term + 1))] = 0
        out[...] = fft.irfft(half, s[-1], axes[-1], "forward")

    def _sort(self, out: Any, a: Any) -> None:
        out[...] = self._sort_keys(a)
        out.sort()

    def _argsort(self, out: Any, a: Any, kind: str) -> None:
        out[...] = self._cupy.argsort(self._sort_keys(a))
        if kind != "stable" and a.shape[-1] > 1:
            ordered = self._cupy.take_along_axis(a, out, -1)
            before, after = ordered[..., :-1], ordered[..., 1:]
            if ((before == after) | self._cupy.isnan(before)).any():
                raise NeedsNumpyError("with ties")

    def _sort_keys(self, a: Any) -> Any:
        """Thrust's radix sort would put first a NaN whose sign bit is set, as that of 0 / 0 is."""
        if a.dtype.kind != "f":
            return a
        return self._cupy.where(self._cupy.isnan(a), a.dtype.type(np.nan), a)

    def _hermitian(self, a: Any, triangle: str) -> Any:
        """Return the matrix that LAPACK sees, which reads one triangle and a real diagonal."""
        half = self._cupy.tril(a, -1) if triangle == "L" else self._cupy.triu(a, 1)
        return half + half.conj().swapaxes(-1, -2) + a.real * self._cupy.eye(a.shape[-1])

    def _linalg(self, routine: str, out: Any, *arrays: Any, triangle: str = "L") -> None:
        """NumPy raises for some bad matrices and gives NaN for others, so it gets all of them."""
        import cupyx

        cupy, linalg = self._cupy, self._cupy.linalg
        special: dict[str, Callable[..., Any]] = {
            "slogdet": lambda a: cupy.stack(linalg.slogdet(a)),
            "eigvalsh": lambda a: linalg.eigvalsh(self._hermitian(a, triangle)),
            "cholesky": lambda a: linalg.cholesky(self._hermitian(a, triangle)),
            "svdvals": lambda a: linalg.svd(a, compute_uv=False),
        }
        if all(array.size and cupy.isfinite(array).all() for array in arrays):
            # NumPy computes in double precision, whatever it is given.
            wide = (array.astype(np.result_type(array.dtype, np.float64)) for array in arrays)
            try:
                with cupyx.errstate(linalg="raise"):
                    out[...] = (special.get(routine) or getattr(linalg, routine))(*wide)
            except np.linalg.LinAlgError:
                pass
            else:
                if cupy.isfinite(out).all():
                    return
        raise NeedsNumpyError(f"of a matrix that {_SOLVER} rejects")

    def _wait(self) -> None:
        driver.call("cuCtxSynchronize")

    def _download(self, source: RoutineArray) -> Array:
        target = np.empty(source.shape, source.dtype)
        if target.size:
            addresses = c_void_p(target.ctypes.data), c_uint64(driver.address_of(source.buffer))
            driver.call("cuMemcpyDtoH_v2", *addresses, c_size_t(target.nbytes))
        return target

    def _upload(self, target: RoutineArray, source: Array) -> None:
        addresses = c_uint64(driver.address_of(target.buffer)), c_void_p(source.ctypes.data)
        driver.call("cuMemcpyHtoD_v2", *addresses, c_size_t(source.nbytes))
        self._wait()  # The copy may still be under way, and not every stream waits for it.


def _complex_plan(shape: tuple[int, ...], dtype: np.dtype[Any], rank: int) -> Any:
    """Return a plan for the last `rank` axes."""
    import cupy
    from cupyx.scipy.fft import get_fft_plan

    return get_fft_plan(cupy.empty(shape, dtype), axes=tuple(range(len(shape)))[-rank:])


def _lacking(library: str) -> str:
    """CuPy comes without NVIDIA's libraries, and loads each when it is first used."""
    try:
        import cupy
    except ImportError:
        return "CuPy"
    try:
        module = getattr(cupy.cuda, library.lower())
    except ImportError:
        return library
    return "" if getattr(module, "available", True) else library
