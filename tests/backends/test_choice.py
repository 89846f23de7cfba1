"""The choice of device. NVML is a mock. There are two GPUs with `simulation`, and none usable with `no_cupy`."""

import pytest

import gpuboost
from gpuboost.backends.choice import check_device_name, choose_device
from gpuboost.backends.cuda.runtime import discovery

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:1 ", "cuda\n", "cpu:0", "", None, 0])
def test_bad_names(device):
    with pytest.raises(ValueError, match="device must be"):
        check_device_name(device)


@pytest.mark.parametrize(
    ("device", "gpu_is_faster", "data_device", "expected"),
    [
        ("auto", True, None, "cuda:0"),
        ("auto", True, 1, "cuda:1"),
        ("cuda", False, None, "cuda:0"),
        ("cuda", False, 1, "cuda:1"),
        ("cuda:1", False, None, "cuda:1"),
        ("cuda:1", False, 1, "cuda:1"),
    ],
)
def test_with_two_gpus(simulation, device, gpu_is_faster, data_device, expected):
    assert choose_device(device, gpu_is_faster=gpu_is_faster, data_device=data_device) == expected


@pytest.mark.parametrize(
    ("device", "gpu_is_faster", "data_device", "expected"),
    [("cpu", True, 0, "cpu"), ("auto", False, None, "cpu"), ("auto", False, 1, "cuda:1")],
)
def test_no_probe_unless_a_gpu_is_wanted(monkeypatch, device, gpu_is_faster, data_device, expected):
    monkeypatch.setattr(discovery, "probe", lambda: pytest.fail("probed"))
    assert choose_device(device, gpu_is_faster=gpu_is_faster, data_device=data_device) == expected


@pytest.mark.parametrize(
    ("device", "data_device", "message", "in_prediction"),
    [("cuda:1", 0, "the data is on cuda:0", "cuda:0"), ("cuda:2", None, "usable GPUs are: cuda:0, cuda:1", "cuda:0")],
)
def test_the_wrong_gpu_stops_a_fit_but_not_a_prediction(simulation, device, data_device, message, in_prediction):
    with pytest.raises(ValueError, match=message):
        choose_device(device, gpu_is_faster=True, data_device=data_device)
    assert choose_device(device, gpu_is_faster=True, data_device=data_device, fall_back=True) == in_prediction


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_no_gpu_stops_a_fit_but_not_a_prediction(no_cupy, device):
    with pytest.raises(RuntimeError, match="pip install"):
        choose_device(device, gpu_is_faster=True, data_device=None)
    assert choose_device(device, gpu_is_faster=True, data_device=None, fall_back=True) == "cpu"


def test_auto_warns_once_of_an_unusable_gpu(no_cupy, fake_nvml):
    with pytest.warns(UserWarning, match=r"has a GPU \(Mock 1\). CuPy is not installed") as warnings:
        chosen = [choose_device("auto", gpu_is_faster=True, data_device=None) for _ in range(2)]
    assert (chosen, len(warnings)) == (["cpu", "cpu"], 1)


def test_a_garbled_name_from_nvml_stops_nothing(no_cupy, fake_nvml):
    fake_nvml.nvmlDeviceGetName = lambda handle: b"\xf8\x95".decode()
    with pytest.warns(UserWarning, match=r"has a GPU \(NVIDIA GPU\)"):
        assert choose_device("auto", gpu_is_faster=True, data_device=None) == "cpu"
    assert [each.device for each in gpuboost.devices()] == ["cpu", None, None]


def test_auto_is_silent_on_a_laptop(no_cupy, fake_nvml):
    fake_nvml.cards = []
    assert choose_device("auto", gpu_is_faster=True, data_device=None) == "cpu"
