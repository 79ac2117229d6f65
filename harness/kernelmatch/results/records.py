"""What a run records. Only measurements are stored; medians and speed-ups are derived.

These fields are the run file's format. A new field needs a default, so that older files still
open; any other change needs a new format version and a migration in `runfile`.
"""

from dataclasses import dataclass, field
from typing import Literal

from kernelmatch.core.failure import FAULT_STATUSES, Status
from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.core.search_space import SpaceText
from kernelmatch.results.invocation import Invocation

Flag = str
"""One of reports.wording.FLAGS, or in a run file, one that a later release knows."""
NOT_TIMED = "not timed"
"""In a workload's note, marks work that its times leave out. The verdict repeats such a note."""


@dataclass(frozen=True)
class Environment:
    system: str
    cpu: str
    cores: int
    memory_bytes: int
    python: str
    kernelmatch: str
    commit: str = ""
    """Of the working directory's repository, with "-dirty" appended if it has changes."""
    thread_limit: int | None = None
    """From --threads: how many of the cores each library could use."""


@dataclass(frozen=True)
class DeviceRecord:
    name: str
    is_gpu: bool
    driver: str = ""
    memory_bytes: int = 0
    multiprocessors: int = 0

    @property
    def label(self) -> str:
        """The name to show. A CPU always says that it is one."""
        return self.name if self.is_gpu else f"{self.name} (CPU)"


@dataclass(frozen=True)
class BackendRecord:
    name: str
    device: DeviceRecord | None = None
    """None where the backend is unavailable."""
    threads: int | None = None
    """On a CPU device, how many threads the library offers."""
    versions: dict[str, str] = field(default_factory=dict)
    reason: str = ""
    """Why it is unavailable."""
    fix: str = ""
    notes: tuple[str, ...] = ()
    """What a reader of its times must know, such as that its device's clock does not hold."""

    @property
    def label(self) -> str:
        """Of its device."""
        return self.device.label if self.device else ""


@dataclass(frozen=True)
class OperationRecord:
    name: str
    summary: str
    tolerance: str


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str
    is_private: bool = False
    """Whether it was generated with values of the user's arrays, which a run file leaves out."""


@dataclass(frozen=True)
class ImplementationRecord:
    operation: str
    backend: str
    name: str
    summary: str
    """The first paragraph of its docstring."""
    sources: tuple[SourceFile, ...]
    """Its function, the helpers that it uses, and its kernel files."""
    lines: int
    """Of code in those: no blank lines, comments or docstrings."""
    hash: str
    returns: bool = False
    """Whether it allocates and returns its results, which its times then include."""
    space: SpaceText = ()
    configuration: str = ""
    """What it is built with, unless a case says otherwise."""
    parts: tuple[ImplementationId, ...] = ()
    """Of a chain, each with its configuration."""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.name)


@dataclass(frozen=True)
class ArrayRecord:
    name: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    hash: str = ""
    is_setup: bool = False
    """An input that was given by name. It is uploaded once, outside every round trip."""
    stored_nbytes: int | None = None
    """Of an input that the user holds in a narrower dtype, as `roundtrip_staged` moves it."""


@dataclass(frozen=True)
class Workload:
    """One operation's inputs at one size. All of its cases get the same arrays."""

    operation: str
    dataset: str
    size: str
    """As 1080x1920, with any number of lengths."""
    inputs: tuple[ArrayRecord, ...]
    output: ArrayRecord
    """The first result: an output, or else an updated input."""
    bytes_moved: int
    parameters: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    input_picture: str = ""
    """A key of `Run.pictures`, or empty."""
    reference_picture: str = ""
    reference_text: str = ""
    """In place of a picture, where the result is a few numbers."""
    variant: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """The parameters and the generator's options that the user set or varied."""
    axes: tuple[str, ...] = ()
    """The names of the size's lengths; empty for an image."""
    other_results: tuple[ArrayRecord, ...] = ()
    flops: float | None = None
    cautions: tuple[str, ...] = ()
    """Why `ok` may say little on this data."""
    is_private: bool = False
    """Whether it may hold the user's data, of which a run file then gets no preview or value."""
    is_from_inputs: bool = False
    """Whether it is the user's files or arrays, whose values its notes may then quote."""
    derived: tuple[str, ...] = ()
    """The parameters that were computed from the inputs' values."""
    invocation: Invocation | None = None

    @property
    def results(self) -> tuple[ArrayRecord, ...]:
        return self.output, *self.other_results

    @property
    def nbytes(self) -> int:
        """Of the inputs and the results: what a round trip copies."""
        return sum(each.nbytes for each in (*self.inputs, *self.results))

    @property
    def min_transfer_bytes(self) -> tuple[int, int]:
        """The fewest bytes that a round trip can move: up, and down."""
        up = sum(each.stored_nbytes or each.nbytes for each in self.inputs if not each.is_setup)
        return up, sum(each.nbytes for each in self.results)

    @property
    def all_settings(self) -> dict[str, str]:
        return self.settings | self.parameters

    @property
    def id(self) -> WorkloadId:
        return WorkloadId(self.operation, self.dataset, self.size, self.variant)

    @property
    def key(self) -> tuple[str, str, str]:
        """Without the variant, since programs unpack it into three."""
        return self.id[:3]


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]
    """Seconds, in the order taken, warm-up excluded."""
    flags: tuple[Flag, ...] = ()
    rounds: tuple[int, ...] = ()
    """How many of the samples each round gave, where rivals took turns."""


@dataclass(frozen=True)
class StageRecord:
    name: str
    """The implementation's, in full."""
    timing: Timing
    """Of this stage alone, taken as `kernel` is."""


@dataclass(frozen=True)
class Case:
    """One implementation on one workload. Only an `ok` case has timings."""

    operation: str
    backend: str
    implementation: str
    dataset: str
    size: str
    status: Status
    reason: str = ""
    """One line."""
    detail: str = ""
    """The user's lines and the compiler's log, where there are any."""
    timings: dict[str, Timing] = field(default_factory=dict)
    """By scope."""
    result_picture: str = ""
    difference_picture: str = ""
    """Where a wrong result differs. The failing input may be a small probe, not the workload."""
    result_text: str = ""
    threads: int | None = None
    """How many worked while it was timed on a CPU. Where None, the backend's figure is shown."""
    variant: str = ""
    excused: int = 0
    """Elements that passed only because they sit on a threshold or a tie."""
    stages: tuple[StageRecord, ...] = ()
    """Of a chain, in order."""
    configuration: str = ""
    """As group=64 rows=2."""
    passed_over: bool = False
    """Whether a search tried it and did not choose it. Only the search's own tables show it."""
    automatic: bool = False
    """Whether its fault is in a route or a port that nobody wrote, and so fails no run."""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.implementation)

    @property
    def workload_id(self) -> WorkloadId:
        return WorkloadId(self.operation, self.dataset, self.size, self.variant)

    @property
    def workload_key(self) -> tuple[str, str, str]:
        """Without the variant, since programs unpack it into three."""
        return self.workload_id[:3]


@dataclass(frozen=True)
class CeilingRecord:
    """A plain copy on a device, timed as `kernel` is, that reads and writes `nbytes` in all."""

    device: str
    """A `DeviceRecord.label`."""
    nbytes: int
    timing: Timing


@dataclass(frozen=True)
class BusRecord:
    """Copies of `nbytes` between the host and a GPU, through one backend."""

    device: str
    backend: str
    nbytes: int
    upload: Timing
    download: Timing
    upload_pinned: Timing
    download_pinned: Timing
    operation: str = ""
    """The one whose cases it was measured among."""


@dataclass(frozen=True)
class JobRecord:
    """What the `job` scope of a workload covers."""

    workload: WorkloadId
    calls: int
    """The frames or sets of files that were timed."""
    all_calls: int
    """Those that the inputs hold."""
    reading: Timing
    """Of reading and decoding them alone, as `apply` does. No implementation can be faster."""


@dataclass(frozen=True)
class CommandRecord:
    """The life of a fresh process that applies one implementation to a workload's first input."""

    implementation: ImplementationId
    workload: WorkloadId
    first_s: float
    again_s: float
    """Of a second process, which finds in the caches whatever the first compiled and verified."""
    all_calls: int
    """How many calls all of the inputs would take."""


@dataclass(frozen=True)
class CallRecord:
    """`km.apply` with one implementation on a workload's inputs, in a fresh process."""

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
    """Empty if none was right, or if the search was interrupted."""
    timing: Timing | None = None
    """Of the best, in turns with the other finalists. Its case has those with its rivals."""


@dataclass(repr=False)
class RunRecord:
    created: str
    """ISO 8601, UTC."""
    command: Literal["run", "verify"]
    preset: str
    environment: Environment
    complete: bool = False
    """False if the run was interrupted."""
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
        """One for each implementation and workload."""
        return [case for case in self.cases if not case.passed_over]

    @property
    def has_faults(self) -> bool:
        """Whether code that somebody wrote was wrong or failed.

        A search expects some configurations to fail, but none to be wrong.
        """
        written = (case for case in self.cases if not case.automatic)
        return any(c.status in (("wrong",) if c.passed_over else FAULT_STATUSES) for c in written)

    @property
    def ok(self) -> bool:
        """Whether something ran and nothing was wrong or failed but an automatic route."""
        return any(case.status == "ok" for case in self.cases) and not self.has_faults

    def __repr__(self) -> str:
        right = sum(case.status == "ok" for case in self.cases)
        return f"<kernelmatch run of {self.created}: {right} of {len(self.cases)} cases ok>"
