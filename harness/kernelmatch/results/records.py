"""The records of a run, whose fields are the run file's format. Medians are derived, not stored.

A new field needs a default, so that older files still open. Any other change, even to a field's
name, needs a new format version and a migration in `runfile`.
"""

from dataclasses import dataclass, field
from typing import Literal

from kernelmatch.core.failure import FAULT_STATUSES, Status
from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.core.search_space import SpaceText
from kernelmatch.results.invocation import Invocation

Flag = str
"""The name of a warning about a timing. A run file may have one that this release lacks."""
NOT_TIMED = "not timed"
"""These words in a workload's note mark work that its times leave out. The verdict repeats it."""
JITTED_BASELINE = "numpy/plain is your jitted function, so speed-ups are over that and not NumPy"
"""A workload has this note if its function is under `numba.njit`."""


@dataclass(frozen=True)
class Environment:
    """The machine that made a run, with the versions of Python and kernelmatch."""

    system: str
    cpu: str
    cores: int
    memory_bytes: int
    python: str
    kernelmatch: str
    commit: str = ""
    """The working folder's git commit, with "-dirty" appended if there were changes."""
    thread_limit: int | None = None
    """How many of the cores each library could use, if `--threads` was given."""


@dataclass(frozen=True)
class DeviceRecord:
    """The GPU or CPU that a backend ran on."""

    name: str
    is_gpu: bool
    driver: str = ""
    memory_bytes: int = 0
    multiprocessors: int = 0

    @property
    def label(self) -> str:
        """The name to show. A CPU always says that it is one."""
        return f"{self.name} (CPU)" if self.kind == "cpu" else self.name

    @property
    def kind(self) -> str:
        return "gpu" if self.is_gpu else "cpu"


@dataclass(frozen=True)
class BackendRecord:
    """A backend in a run. If it was unavailable, it has a reason and a fix instead of a device."""

    name: str
    device: DeviceRecord | None = None
    threads: int | None = None
    """How many threads the library offers, if its device is a CPU."""
    versions: dict[str, str] = field(default_factory=dict)
    reason: str = ""
    fix: str = ""
    notes: tuple[str, ...] = ()
    """What a reader of its times must know, such as that its device's clock is unreliable."""

    @property
    def label(self) -> str:
        """Its device's label, or "" if it was unavailable."""
        return self.device.label if self.device else ""


@dataclass(frozen=True)
class OperationRecord:
    """An operation, with its docstring's summary and its tolerance in words."""

    name: str
    summary: str
    tolerance: str


@dataclass(frozen=True)
class SourceFile:
    """The part of a source file that an implementation uses."""

    name: str
    text: str
    is_private: bool = False
    """Whether it is generated code that holds the user's values. A run file then omits the text."""


@dataclass(frozen=True)
class ImplementationRecord:
    """An implementation and its source code."""

    operation: str
    backend: str
    name: str
    summary: str
    """The first paragraph of its docstring."""
    sources: tuple[SourceFile, ...]
    """Its function, the helpers that it uses, and its kernel files."""
    lines: int
    """The number of lines in `sources`, without blank lines, comments and docstrings."""
    hash: str
    """A digest of the source, which shows whether it changed between two runs."""
    returns: bool = False
    """Whether it allocates and returns its results, which its times then include."""
    space: SpaceText = ()
    """The values that `tune` may try."""
    configuration: str = ""
    """The values that it is built with, unless a case says otherwise."""
    parts: tuple[ImplementationId, ...] = ()
    """For a chain, the implementation of each stage, with its configuration."""
    is_rival: bool = False
    """Whether it is another plain function, which the user gave beside the operation's own."""
    gpu_library: str = ""
    """The library through which a rival on NumPy's arrays may use a GPU by itself."""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.name)


@dataclass(frozen=True)
class ArrayRecord:
    """One input or result of a workload, without its values."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    hash: str = ""
    """A digest of an input's values, which shows whether two runs had the same data."""
    is_setup: bool = False
    """Whether it is an input that was given by name, and so is uploaded outside any round trip."""
    stored_nbytes: int | None = None
    """The bytes that `roundtrip_staged` moves, if the user holds this input in a narrower dtype."""


@dataclass(frozen=True)
class Workload:
    """One operation's inputs at one size. All of its cases get the same arrays."""

    operation: str
    dataset: str
    size: str
    """Text such as 1080x1920, with any number of lengths."""
    inputs: tuple[ArrayRecord, ...]
    output: ArrayRecord
    """The first result, which is an output or else an updated input."""
    bytes_moved: int
    """The fewest bytes that a kernel must read and write. Data rates are based on it."""
    parameters: dict[str, str] = field(default_factory=dict)
    """The keyword arguments that kernels get, as text."""
    notes: tuple[str, ...] = ()
    input_picture: str = ""
    """This and `reference_picture` are keys of `RunRecord.pictures`, or empty."""
    reference_picture: str = ""
    reference_text: str = ""
    """The reference's result, in place of a picture, if it is only a few numbers."""
    variant: str = ""
    """The values that `--vary` gave it, such as "dtype=float64"."""
    settings: dict[str, str] = field(default_factory=dict)
    """The parameters and the generator's options that the user set or varied."""
    axes: tuple[str, ...] = ()
    """The names of the size's lengths. It is empty for an image."""
    other_results: tuple[ArrayRecord, ...] = ()
    flops: float | None = None
    """The floating-point operations of one call, if the operation declares them."""
    cautions: tuple[str, ...] = ()
    """Reasons why passing verification may prove little on this data."""
    is_private: bool = False
    """Whether it may hold the user's data. A run file then gets no preview or value of it."""
    is_from_inputs: bool = False
    """Whether it came from the user's files or arrays, whose values its notes may then quote."""
    derived: tuple[str, ...] = ()
    """The names of the parameters that were computed from the inputs' values."""
    invocation: Invocation | None = None
    unchecked: str = ""
    """If amplified rounding hid much of the result, this says so, and what was checked instead."""
    has_uncounted_steps: bool = False
    """Whether it takes several steps, while `bytes_moved` counts each array only once."""

    @property
    def id(self) -> WorkloadId:
        return WorkloadId(self.operation, self.dataset, self.size, self.variant)

    @property
    def results(self) -> tuple[ArrayRecord, ...]:
        return self.output, *self.other_results

    @property
    def nbytes(self) -> int:
        """The bytes of the inputs and the results, which a round trip copies."""
        return sum(array.nbytes for array in (*self.inputs, *self.results))

    @property
    def min_transfer_bytes(self) -> tuple[int, int]:
        """The fewest bytes that a round trip can upload, and the fewest that it can download."""
        uploads = (array for array in self.inputs if not array.is_setup)
        upload_bytes = sum(array.stored_nbytes or array.nbytes for array in uploads)
        return upload_bytes, sum(array.nbytes for array in self.results)

    @property
    def all_settings(self) -> dict[str, str]:
        return self.settings | self.parameters


@dataclass(frozen=True)
class Timing:
    """The samples of one measurement."""

    samples: tuple[float, ...]
    """The times in seconds, in the order in which they were taken, without the warm-up."""
    flags: tuple[Flag, ...] = ()
    rounds: tuple[int, ...] = ()
    """How many of the samples each round gave, if several cases took turns."""


@dataclass(frozen=True)
class StageRecord:
    """The time of one stage of a chain alone, taken as in the `kernel` scope."""

    name: str
    """The full name of the stage's implementation."""
    timing: Timing


@dataclass(frozen=True)
class HostStepRecord:
    """A part of a kernel that runs on the host, as `km.host_step` named it."""

    name: str
    share: float | None = None
    """Its share of a call's time, with its transfers. It is None if the case was not timed."""


@dataclass(frozen=True)
class Case:
    """One implementation on one workload. Only an `ok` case has timings, which are by scope."""

    operation: str
    backend: str
    implementation: str
    dataset: str
    size: str
    status: Status
    reason: str = ""
    """One line that says why it is not `ok`."""
    detail: str = ""
    """The user's source lines and the compiler's log, if there are any."""
    timings: dict[str, Timing] = field(default_factory=dict)
    result_picture: str = ""
    """This and `difference_picture` are keys of `RunRecord.pictures`, or empty."""
    difference_picture: str = ""
    """It shows where a result is wrong. The failing input may be a probe, not the workload."""
    result_text: str = ""
    """The result, in place of a picture, if it is only a few numbers."""
    threads: int | None = None
    """How many CPU threads were busy while it was timed. If None, the backend's count is shown."""
    variant: str = ""
    excused: int = 0
    """The number of elements that passed only because they sit on a threshold or a tie."""
    stages: tuple[StageRecord, ...] = ()
    configuration: str = ""
    """The values that a tunable implementation was built with, such as "group=64 rows=2"."""
    passed_over: bool = False
    """Whether a search tried it and chose another. Only the search's own tables show it."""
    automatic: bool = False
    """Whether its fault is in generated code, such as a port. It then does not fail the run."""
    host_steps: tuple[HostStepRecord, ...] = ()
    borrowed: tuple[str, ...] = ()
    """The work that it leaves to other libraries, as `km.borrowed` named it."""
    serial_loops: tuple[str, ...] = ()
    """The loops that it runs in one thread, as `km.serial_loop` named them."""
    casts: tuple[str, ...] = ()
    """The casts of a rival's results that its times include, such as "float64 to float32"."""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.implementation)

    @property
    def workload_id(self) -> WorkloadId:
        return WorkloadId(self.operation, self.dataset, self.size, self.variant)


@dataclass(frozen=True)
class CeilingRecord:
    """A plain copy on a device that reads and writes `nbytes` in all, timed as a kernel is."""

    device: str
    """A `DeviceRecord.label`."""
    nbytes: int
    timing: Timing


@dataclass(frozen=True)
class BusRecord:
    """The times to copy `nbytes` between the host and a GPU, through one backend."""

    device: str
    backend: str
    nbytes: int
    upload: Timing
    download: Timing
    upload_pinned: Timing
    download_pinned: Timing
    operation: str = ""
    """The operation among whose cases it was measured."""


@dataclass(frozen=True)
class JobRecord:
    """What the `job` scope of a workload covers."""

    workload: WorkloadId
    calls: int
    """How many frames or sets of files were timed."""
    all_calls: int
    """How many the inputs hold."""
    reading: Timing
    """The time only to read and decode them, as `apply` does. No implementation can beat it."""


@dataclass(frozen=True)
class CommandRecord:
    """The seconds from start to exit of a process that applies an implementation to one input."""

    implementation: ImplementationId
    workload: WorkloadId
    first_s: float
    again_s: float
    """A second process, which finds in the caches whatever the first compiled and verified."""
    all_calls: int
    """How many calls all of the workload's inputs would take."""


@dataclass(frozen=True)
class CallRecord:
    """The seconds that `km.apply` takes on a workload's inputs, in a fresh process."""

    implementation: ImplementationId
    workload: WorkloadId
    first_s: float
    later_s: float
    """The median of the calls after the first."""


@dataclass(frozen=True)
class SearchRecord:
    """The tuning of one implementation on one workload. Each configuration tried is a case."""

    implementation: ImplementationId
    workload: WorkloadId
    best: str = ""
    """The best configuration. It is empty if none was right, or if the search was interrupted."""
    timing: Timing | None = None
    """The best one's samples against the other finalists. Its case has the later, full timings."""


@dataclass(repr=False)
class RunRecord:
    """Everything that a run file holds. It grows while the run goes on."""

    created: str
    """When the run began, in ISO 8601 and UTC."""
    command: Literal["run", "verify"]
    preset: str
    environment: Environment
    complete: bool = False
    """It stays False if the run is interrupted."""
    elapsed_s: float = 0.0
    notes: list[str] = field(default_factory=list)
    backends: list[BackendRecord] = field(default_factory=list)
    operations: list[OperationRecord] = field(default_factory=list)
    implementations: list[ImplementationRecord] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    ceilings: list[CeilingRecord] = field(default_factory=list)
    buses: list[BusRecord] = field(default_factory=list)
    jobs: list[JobRecord] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """Small PNG previews in base64, by a hash of their content."""
    searches: list[SearchRecord] = field(default_factory=list)
    commands: list[CommandRecord] = field(default_factory=list)
    calls: list[CallRecord] = field(default_factory=list)

    @property
    def chosen_cases(self) -> list[Case]:
        """One case for each implementation and workload, without those that a search rejected."""
        return [case for case in self.cases if not case.passed_over]

    @property
    def has_faults(self) -> bool:
        """Whether any code was wrong or failed, other than generated code.

        A search expects some configurations to fail, but none to be wrong.
        """
        return any(
            case.status == "wrong" if case.passed_over else case.status in FAULT_STATUSES
            for case in self.cases
            if not case.automatic
        )

    @property
    def ok(self) -> bool:
        """Whether something ran, and nothing was wrong or failed other than generated code."""
        return any(case.status == "ok" for case in self.cases) and not self.has_faults

    def __repr__(self) -> str:
        ok_count = sum(case.status == "ok" for case in self.cases)
        return f"<kernelmatch run of {self.created}: {ok_count} of {len(self.cases)} cases ok>"
