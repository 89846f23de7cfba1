"""Listing cards, with a mock of NVML and a mock of nvidia-smi."""

import sys

import pytest

from gpuboost.backends.cuda.runtime.cards import Card, installed_cards, same_bus_id


def test_nvml_is_asked_and_shut_down(fake_nvml):
    assert installed_cards()[0] == Card("00000000:3B:00.0", "Mock 1", 16 << 30, "580.1")
    assert fake_nvml.n_open == 0


@pytest.mark.parametrize(("call", "memories"), [("nvmlInit", []), ("nvmlDeviceGetMemoryInfo", [None, None])])
def test_nvml_errors(fake_nvml, call, memories):
    def fail(*arguments):
        raise fake_nvml.NVMLError

    setattr(fake_nvml, call, fail)
    assert [card.memory_bytes for card in installed_cards()] == memories


def test_without_the_bindings_nvidia_smi_is_asked(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installed_cards() == []

    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '00000000:01:00.0, 1024, 550.2, Mock A'; echo '0:02:00.0, [N/A], 550.2, B'\n")
    program.chmod(0o755)
    assert installed_cards() == [
        Card("00000000:01:00.0", "Mock A", 1 << 30, "550.2"),
        Card("0:02:00.0", "B", None, "550.2"),
    ]


def test_text_that_cannot_be_decoded_does_not_hide_a_card(fake_nvml, monkeypatch, tmp_path):
    fake_nvml.nvmlDeviceGetName = lambda handle: b"\xf8\x95".decode()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installed_cards() == [] and fake_nvml.n_open == 0

    program = tmp_path / "nvidia-smi"
    program.write_bytes(b"#!/bin/sh\necho '00000000:01:00.0, 1024, 555.8, Mock \xf8'\n")
    program.chmod(0o755)
    [card] = installed_cards()
    assert card.name.startswith("Mock ") and card.driver_version == "555.8"


def test_bus_ids_match_across_spellings():
    assert same_bus_id("00000000:3B:00.0", "0000:3b:00.0")
    assert same_bus_id("00000001:00:00.0", "0001:00:00.0")
    assert not same_bus_id("00000001:00:00.0", "0002:00:00.0")
