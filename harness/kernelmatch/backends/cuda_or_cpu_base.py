"""What the libraries do alike that run on an NVIDIA card if they can, and otherwise on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelmatch.backends.base import Backend, Obstacle
from kernelmatch.backends.cuda import driver as cuda_driver
from kernelmatch.backends.cuda.base import describe_card
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.backends.host_base import describe_cpu
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.machine import available_memory, cpu_name


def card_names() -> list[str]:
    try:
        return cuda_driver.device_names()
    except (UnavailableError, cuda_driver.CudaError):
        return []


def choose_card(cards: list[str], wanted: str | None, family: str) -> int | None:
    """None stands for the CPU. A number counts cards alone, so one too high is no CPU."""
    is_number = wanted is not None and wanted.isdecimal()
    labels = cards if cards and is_number else [*cards, f"{cpu_name()} (CPU)"]
    place = choose_device(labels, wanted, family)
    return place if place < len(cards) else None


class CudaOrCpuBackend(Backend):
    card: cuda_driver.Card | None = None

    def open_card(self, ordinal: int, versions: dict[str, str]) -> None:
        self.card = card = cuda_driver.Card(ordinal)
        card.make_current()
        self.pci_address = card.pci_address
        self.device, self.record = describe_card(self.name, card, versions)

    def open_device(
        self,
        wanted: str | None,
        threads: int,
        versions: dict[str, str],
        card_obstacle: Callable[[int], Obstacle | None],
        other_gpu: Callable[[], str | None],
    ) -> None:
        """Open the chosen card, or else the CPU, with a note that says why a GPU goes unused."""
        cards = card_names()
        ordinal = choose_card(cards, wanted, self.name)
        obstacle = None if ordinal is None else card_obstacle(ordinal)
        if ordinal is not None and not obstacle:
            self.open_card(ordinal, versions)
            return
        if obstacle and wanted is not None:  # A card that was asked for never becomes the CPU.
            raise UnavailableError(*obstacle)
        self.device, self.record = describe_cpu(self.name, threads, versions)
        if obstacle:
            self.add_note(f"runs on the CPU and not on {cards[0]}, because {'; '.join(obstacle)}")
        elif not cards and (gpu := other_gpu()):
            self.add_note(
                f"runs on the CPU and not on {gpu}, because kernelmatch can time it only on "
                "NVIDIA's GPUs; use pyopencl for others"
            )

    @classmethod
    def can_borrow(cls, foreign: Any) -> bool:
        is_own = type(foreign).__module__.partition(".")[0] in cls.modules
        return is_own and cuda_driver.is_cuda_array(foreign)

    @classmethod
    def device_of(cls, foreign: Any) -> str | None:
        return str(ordinal) if (ordinal := cuda_driver.ordinal_of(foreign)) else None

    def add_note(self, note: str) -> None:
        self.record = replace(self.record, notes=(*self.record.notes, f"{self.name}: {note}"))

    def activate(self) -> None:
        if self.card:
            self.card.make_current()

    def synchronize(self) -> None:
        if self.card:
            cuda_driver.call("cuCtxSynchronize")

    def free_memory(self) -> int:
        return self.card.memory()[0] if self.card else available_memory()
