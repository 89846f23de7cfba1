"""The NVIDIA cards in this machine, as NVML reports them. Asking does not initialise CUDA."""

from contextlib import ExitStack, suppress
from typing import NamedTuple


class Card(NamedTuple):
    bus_id: str
    name: str
    memory_bytes: int | None
    driver_version: str


def installed_cards() -> list[Card]:
    """Return the cards in NVML's order. There are none on a machine without NVIDIA's driver."""
    import pynvml  # only a look for GPUs pays for importing it

    cards = []
    with suppress(pynvml.NVMLError), ExitStack() as clean_up:
        pynvml.nvmlInit()
        clean_up.callback(pynvml.nvmlShutdown)
        for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            name, memory_bytes = "NVIDIA GPU", None
            with suppress(UnicodeDecodeError):  # some drivers for WSL2 report a garbled name
                name = pynvml.nvmlDeviceGetName(handle)
            with suppress(pynvml.NVMLError):  # a GPU under MIG, or one that uses the host's memory, reports none
                memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
            bus_id = pynvml.nvmlDeviceGetPciInfo(handle).busId
            cards.append(Card(bus_id, name, memory_bytes, pynvml.nvmlSystemGetDriverVersion()))
    return cards


def same_bus_id(first: str, second: str) -> bool:
    """Whether two PCI addresses are the same. NVML writes the domain with eight digits, and CUDA with four."""
    return first.lower().lstrip("0") == second.lower().lstrip("0")
