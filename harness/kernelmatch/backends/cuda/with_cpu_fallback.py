"""The base of PyTorch and JAX, which run on an NVIDIA card if they can and otherwise on the CPU."""

from abc import abstractmethod
from typing import Any, ClassVar

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.backends.abilities.interop import ArrayInterop, library_of
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda import driver
from kernelmatch.backends.cuda.base import describe_card, device_option_for
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.backends.host import describe_cpu
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.machine import available_memory, cpu_name


class CudaOrCpuBackend(Backend):
    """A backend whose `card` is None on the CPU. It says why, whenever it leaves a GPU unused."""

    card: driver.Card | None = None

    @abstractmethod
    def _card_obstacle(self, ordinal: int) -> Obstacle | None:
        """Return what keeps the library off this NVIDIA card, if anything does."""

    @abstractmethod
    def _other_vendors_gpu(self) -> str | None:
        """Return the name of a GPU that the library could use but that we cannot time."""

    def open_device(self, wanted: str | None, cpu_threads: int, versions: dict[str, str]) -> None:
        """Open the chosen card or else the CPU, from `open`."""
        cards = card_names()
        ordinal = choose_card(cards, wanted, self.name)
        obstacle = None if ordinal is None else self._card_obstacle(ordinal)
        if ordinal is not None and not obstacle:
            self.card = driver.Card(ordinal)
            self.card.make_current()
            self.pci_address = self.card.pci_address
            self.device, self.record = describe_card(self.name, self.card, versions)
            return
        if obstacle and wanted is not None:  # A card that was asked for never becomes the CPU.
            raise UnavailableError(*obstacle)
        self.device, self.record = describe_cpu(self.name, cpu_threads, versions)
        if obstacle:
            self.add_note(f"runs on the CPU and not on {cards[0]}, because {'; '.join(obstacle)}")
        elif not cards and (gpu := self._other_vendors_gpu()):
            self.add_note(
                f"runs on the CPU and not on {gpu}, because kernelmatch can time it only on "
                "NVIDIA's GPUs; use pyopencl for others"
            )

    def activate(self) -> None:
        if self.card:
            self.card.make_current()

    def synchronize(self) -> None:
        if self.card:
            driver.call("cuCtxSynchronize")

    def free_memory(self) -> int:
        return self.card.memory()[0] if self.card else available_memory()


class OwnCudaArrayInterop(ArrayInterop):
    """Takes only the arrays of one library, and only from an NVIDIA card."""

    library: ClassVar[str]

    @classmethod
    def can_borrow(cls, array: Any) -> bool:
        return library_of(array) == cls.library and driver.is_cuda_array(array)

    @classmethod
    def device_of(cls, array: Any) -> str | None:
        return device_option_for(array)


def card_names() -> list[str]:
    """Return the names of the NVIDIA cards, which are none if the driver does not work."""
    try:
        return driver.device_names()
    except (UnavailableError, driver.CudaError):
        return []


def choose_card(cards: list[str], wanted: str | None, family: str) -> int | None:
    """Return the index of the wanted card, or None for the CPU.

    A number counts only cards, so that one which is too high is an error and not the CPU.
    """
    is_number = wanted is not None and wanted.isdecimal()
    labels = cards if cards and is_number else [*cards, f"{cpu_name()} (CPU)"]
    index = choose_device(labels, wanted, family)
    return index if index < len(cards) else None
