"""Runs the real CUDA compilers, which need no driver, and checks launches as a driver would."""

import hashlib
import inspect
import math
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import cache, wraps
from importlib.metadata import distributions
from pathlib import Path

from cuda.bindings import nvjitlink, nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from kernelmatch import Device

DEFAULT_SHARED_BYTES = 48 << 10
REGISTERS_PER_BLOCK = 65536
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
CACHE = Path(__file__).parents[2] / ".pytest_cache" / "cuda"


class KernelError(Exception):
    """A kernel or a launch would fail on a card, or go wrong silently."""


def require(condition, message):
    if not condition:
        raise KernelError(message)


@dataclass(frozen=True)
class Card:
    """A GPU that kernels are compiled for and checked against."""

    device: Device
    architecture: int
    uses_nvcc: bool = False
    """PyCUDA compiles with nvcc, which is slow. Without this, NVRTC stands in for it."""


H100 = Card(Device("H100", True, 132, 227 << 10, 1024), 90, uses_nvcc=True)
SMALL_CARD = Card(Device("48 KB card", True, 14, DEFAULT_SHARED_BYTES, 1024), 75)


@dataclass
class Entry:
    """One compiled `__global__` function."""

    name: str
    card: Card
    parameter_types: list[str]
    registers: int
    static_shared: int
    launch_bound: int
    opted_in: int | None = None

    def allow_shared(self, size):
        limit = self.card.device.shared_memory
        require(
            self.static_shared + size <= limit,
            f"{self.name} opts in to {size} bytes of shared memory, and the card has {limit}",
        )
        self.opted_in = size

    def check_arguments(self, given):
        wanted = self.parameter_types
        require(
            given == wanted,
            f"{self.name} takes ({', '.join(wanted)}) but is given ({', '.join(given)})",
        )

    def check_launch(self, grid, block, shared):
        for label, sizes, limits in ("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK):
            fits = all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=False))
            require(fits and 1 <= len(sizes) <= 3, f"{self.name} cannot have a {label} of {sizes}")
        threads = math.prod(block)
        max_threads = min(self.launch_bound, self.card.device.max_threads_per_block)
        require(
            threads <= max_threads,
            f"{self.name} allows {max_threads} threads a block, not {threads}",
        )
        # Registers are handed out eight a thread at a time, to whole warps.
        registers = 8 * math.ceil(self.registers / 8) * 32 * math.ceil(threads / 32)
        require(
            registers <= REGISTERS_PER_BLOCK,
            f"{threads} threads of {self.name} need {registers} registers",
        )
        max_shared = (
            DEFAULT_SHARED_BYTES - self.static_shared if self.opted_in is None else self.opted_in
        )
        require(
            shared <= max_shared,
            f"{self.name} may have {max_shared} bytes of dynamic shared memory, not {shared}",
        )


@dataclass
class Session:
    """A record of what one implementation compiled and launched for one card."""

    card: Card
    sources: list[str] = field(default_factory=list)
    launches: int = 0
    library_calls: int = 0

    def load(self, ptx, source, asks_for_double):
        """Check and assemble a module, and return its functions by name."""
        self.sources.append(source)
        doubles = re.findall(r"^\s*(\S*\.f64\b.*)", ptx, re.MULTILINE)
        require(
            asks_for_double or not doubles,
            f"float64 arithmetic that the source does not ask for: {doubles[:2]}",
        )
        log, entries = _assemble(ptx, self.card.architecture), {}
        for name, head in re.findall(r"\.entry\s+([\w$]+)([^{]*)\{", ptx):
            usage = re.search(rf"function '{re.escape(name)}'.*?Used (\d+) reg([^\n]*)", log, re.S)
            shared = re.search(r"(\d+) bytes smem", usage[2])
            bound = re.search(r"\.maxntid ([\d, ]+)", head)
            entries[name] = Entry(
                name,
                self.card,
                [_parameter_type(text) for text in re.findall(r"\.param\s([^,)]*)", head)],
                int(usage[1]),
                int(shared[1]) if shared else 0,
                math.prod(map(int, bound[1].split(","))) if bound else MAX_BLOCK[0],
            )
        return entries

    def load_c(self, ptx, source):
        code = re.sub(r"//[^\n]*|/\*.*?\*/", "", source, flags=re.S)
        return self.load(ptx, source, asks_for_double=bool(re.search(r"\bdouble\d?\b", code)))

    def launch(self, entry, grid, block, shared=0):
        entry.check_launch(grid, block, shared)
        self.launches += 1


def function_in(entries, name):
    require(name in entries, f"there is no function {name}, only {', '.join(entries)}")
    return entries[name]


def ptx_type(dtype):
    """Return a name such as int32. PTX does not tell signed from unsigned or from a pointer."""
    return f"{'float' if dtype.kind == 'f' else 'int'}{8 * dtype.itemsize}"


def _parameter_type(text):
    kind, bits = re.search(r"\.([usbf])(\d+)\b", text).groups()
    if length := re.search(r"\[(\d+)\]", text):
        return f"struct{int(bits) * int(length[1])}"
    return f"{'float' if kind == 'f' else 'int'}{bits}"


@cache
def _toolchain():
    """Return the versions of the compilers and of the packages that bring their headers."""
    packages = sorted(
        (package.name, package.version)
        for package in distributions()
        if package.name.startswith(("cuda", "cupy", "nvidia"))
    )
    nvcc = shutil.which("nvcc") and subprocess.check_output(["nvcc", "--version"])
    return packages, nvcc, nvrtc.nvrtcVersion(), nvjitlink.version()


def _cached_on_disk(compiler):
    """Keep a compiler's output between test runs. A compile that fails is never kept."""

    @wraps(compiler)
    def cached(*args):
        key = repr((inspect.getsource(compiler), _toolchain(), args))
        file = CACHE / hashlib.sha256(key.encode()).hexdigest()
        if not file.exists():
            output = compiler(*args)
            CACHE.mkdir(parents=True, exist_ok=True)
            unfinished = file.with_suffix(f".{os.getpid()}")
            unfinished.write_text(output)
            unfinished.replace(file)
        return file.read_text()

    return cache(cached)


@_cached_on_disk
def nvrtc_ptx(source, options, architecture):
    headers = find_nvidia_header_directory("cudart")
    flags = [f"-arch=compute_{architecture}", f"-I{headers}", *options]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        require(status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"does not compile: {log.decode()}")
        ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode().rstrip("\0")


@_cached_on_disk
def nvcc_ptx(source, options, architecture):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-ptx", f"-arch=compute_{architecture}", *options, "kernel.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        require(done.returncode == 0, f"does not compile: {done.stderr}")
        return Path(folder, "kernel.ptx").read_text()


def pycuda_ptx(source, options, card):
    """nvcc is in no wheel, so NVRTC also stands in for it where it is missing."""
    compiler = nvcc_ptx if card.uses_nvcc and shutil.which("nvcc") else nvrtc_ptx
    return compiler(source, options, card.architecture)


@_cached_on_disk
def _assemble(ptx, architecture):
    """Make machine code, and return the assembler's account of registers and shared memory."""
    flags = [f"-arch=sm_{architecture}", "-Xptxas=-v", "-no-cache"]
    linker, data = nvjitlink.create(len(flags), flags), ptx.encode() + b"\0"
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
        nvjitlink.complete(linker)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise KernelError(f"does not assemble: {log.decode()}") from None
    finally:
        nvjitlink.destroy(linker)
    return log.decode()
