"""Listing cards, with a mock of NVML."""

import pynvml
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


def test_the_real_bindings_find_no_card_without_a_driver(monkeypatch):
    def fail(path):
        raise OSError(path)

    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", fail)
    assert installed_cards() == []


def test_text_that_cannot_be_decoded_does_not_hide_a_card(fake_nvml):
    fake_nvml.nvmlDeviceGetName = lambda handle: b"\xf8\x95".decode()
    assert installed_cards()[0] == Card("00000000:3B:00.0", "NVIDIA GPU", 16 << 30, "580.1")
    assert fake_nvml.n_open == 0


def test_bus_ids_match_across_spellings():
    assert same_bus_id("00000000:3B:00.0", "0000:3b:00.0")
    assert same_bus_id("00000001:00:00.0", "0001:00:00.0")
    assert not same_bus_id("00000001:00:00.0", "0002:00:00.0")
