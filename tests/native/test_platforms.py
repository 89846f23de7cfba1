"""Naming this platform, and its wheel."""

import pytest

from gpuboost.native import platforms


@pytest.mark.parametrize(
    ("system", "machine", "python", "tag"),
    [
        ("linux", "x86_64", "linux-x86_64", "py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64"),
        ("linux", "aarch64", "linux-aarch64", "py3-none-manylinux_2_17_aarch64.manylinux2014_aarch64"),
        ("darwin", "arm64", "macosx-15.2-arm64", "py3-none-macosx_11_0_arm64"),
        ("darwin", "arm64", "macosx-10.9-universal2", "py3-none-macosx_11_0_arm64"),
        ("win32", "AMD64", "win-amd64", "cp311-abi3-win_amd64"),
        ("win32", "ARM64", "win-amd64", "cp311-abi3-win_amd64"),
    ],
)
def test_a_wheel_is_tagged_for_the_code_that_this_python_runs(system, machine, python, tag, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", system)
        patch.setattr("platform.machine", lambda: machine)
        patch.setattr("sysconfig.get_platform", lambda: python)
        host = platforms._find_host()
    assert host.wheel_tag == tag and platforms.Platform.parse(str(host)) == host


@pytest.mark.parametrize("name", ["win_amd64", "windows", "macos-arm64", "windows-amd64"])
def test_an_unknown_platform_is_refused(name):
    with pytest.raises(ValueError, match="linux-x86_64, linux-aarch64"):
        platforms.Platform.parse(name)
