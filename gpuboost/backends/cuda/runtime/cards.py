"""The NVIDIA cards in this machine, as NVML reports them. Asking does not initialise CUDA."""

import subprocess
from typing import NamedTuple


class Card(NamedTuple):
    bus_id: str
    name: str
    memory_bytes: int | None
    driver_version: str


def installed_cards() -> list[Card]:
    # NVML's bindings come with the cuda extras. Without them, the driver's own tool still finds the cards.
    try:
        import pynvml
    except ImportError:
        return _ask_nvidia_smi()
    try:
        return _ask_nvml()
    except pynvml.NVMLError:
        return []
    except UnicodeDecodeError:  # some drivers for WSL2 give the bindings a garbled name
        return _ask_nvidia_smi()


def same_bus_id(first: str, second: str) -> bool:
    """Whether two PCI addresses are the same. NVML writes the domain with eight digits, and CUDA with four."""
    return first.lower().lstrip("0") == second.lower().lstrip("0")


def _ask_nvml() -> list[Card]:
    import pynvml

    pynvml.nvmlInit()
    try:
        driver_version = pynvml.nvmlSystemGetDriverVersion()
        cards = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            try:
                memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
            except pynvml.NVMLError:  # a GPU under MIG, or one that uses the host's memory, reports none
                memory_bytes = None
            bus_id = pynvml.nvmlDeviceGetPciInfo(handle).busId
            cards.append(Card(bus_id, pynvml.nvmlDeviceGetName(handle), memory_bytes, driver_version))
        return cards
    finally:
        pynvml.nvmlShutdown()


def _ask_nvidia_smi() -> list[Card]:
    command = ["nvidia-smi", "--query-gpu=pci.bus_id,memory.total,driver_version,name", "--format=csv,noheader,nounits"]
    try:
        table = subprocess.run(command, capture_output=True, errors="replace", check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.split(", ", 3) for line in table.splitlines()]
    return [
        Card(bus_id, name, int(mebibytes) << 20 if mebibytes.isdigit() else None, driver_version)
        for bus_id, mebibytes, driver_version, name in (row for row in rows if len(row) == 4)
    ]
