"""The checks on the assembler's output can fail. Scripts that print such output stand in for NVIDIA's tools."""

import subprocess

import pytest

from gpuboost.backends.cuda.runtime.launcher import PTX_FOLDER
from kernels import assembly

NO_SPILLS = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads; Used 64 registers"


@pytest.fixture
def find_faults(tmp_path):
    def script(name, output, exit_code):
        path = tmp_path / name
        path.write_text(f"#!/bin/sh\necho '{output}' >&2\nexit {exit_code}\n")
        path.chmod(0o755)
        return path

    def find_faults(report=NO_SPILLS, code="ATOMS.ADD RZ, [R4], R5 ;", kernel="histograms", exit_code=0, ceiling=64):
        (tmp_path / f"{kernel}.ptx").write_text(f".maxnreg {ceiling}\n" if ceiling else "")
        tools = script("ptxas", report, exit_code), script("nvdisasm", code, 0)
        return list(assembly.find_faults(tmp_path / f"{kernel}.ptx", "sm_75", *tools))

    return find_faults


def test_clean_code_has_no_faults(find_faults):
    assert find_faults() == []


@pytest.mark.parametrize("report", ["8 bytes stack frame, 0 bytes spill stores, 40 bytes spill loads", "a new format"])
def test_a_spill_or_an_unreadable_report_is_a_fault(find_faults, report):
    assert find_faults(report) == [f"histograms spills registers on sm_75:\n{report}\n"]


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("ATOMS.CAST.SPIN.64 R4, [R0], R4, R6 ;", "a compare-and-swap loop"),
        ("ATOMG.E.CAS.64.STRONG.GPU PT, R2, [R2], R4, R6 ;", "a compare-and-swap loop"),
        ("CALL.REL.NOINC `($__internal_0_$__cuda_sm20_div_s64) ;", "a 64-bit integer division"),
        ("CALL.REL.NOINC `($__internal_1_$__cuda_sm20_rem_u64) ;", "a 64-bit integer division"),
        ("STL.64 [R1], R2 ;", "local memory"),
    ],
)
def test_slow_code_is_a_fault_only_in_a_hot_kernel(find_faults, code, fault):
    assert find_faults(code=code) == [f"histograms has {fault} on sm_75."]
    assert find_faults(code=code, kernel="cut_columns") == []


@pytest.mark.parametrize("ceiling", [63, None])
def test_a_hot_kernel_must_have_a_ceiling_on_its_registers_and_keep_it(find_faults, ceiling):
    assert find_faults(ceiling=ceiling) == [f"histograms has 64 registers on sm_75, and its ceiling is {ceiling}."]
    assert find_faults(ceiling=ceiling, kernel="cut_columns") == []


@pytest.mark.parametrize(("kernel", "ceiling"), [("search_numbers", 80), ("partition", 48), ("histograms", 64)])
def test_the_busiest_kernels_leave_room_for_enough_warps(kernel, ceiling):
    assert assembly.count_allowed_registers(PTX_FOLDER / f"{kernel}.ptx") <= ceiling


def test_ptx_that_does_not_assemble_is_an_error(find_faults):
    with pytest.raises(subprocess.CalledProcessError):
        find_faults(exit_code=1)


def test_each_hot_kernel_exists():
    """A renamed kernel would escape the checks."""
    assert {path.stem for path in PTX_FOLDER.glob("*.ptx")} >= assembly.HOT_KERNELS
