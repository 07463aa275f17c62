"""The playgrounds about communication, run as a user runs them."""

import re

import pytest

from tests.support.comms import UNMEASURED
from tests.support.launch import ROOT, run_pintcomm, run_python
from tests.support.modes import long

PLAYGROUNDS = ROOT / "playgrounds"
ON_EACH_DEVICE = pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])


def output_of(script, *arguments, ranks, gpu):
    env = {"PINTCOMM_TRANSPORT": "nccl"} if gpu else {}
    env |= UNMEASURED
    finished = run_python(PLAYGROUNDS / script, *arguments, ranks=ranks, gpu=gpu, env=env)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@ON_EACH_DEVICE
def test_communicator_alone(gpu):
    output = output_of("communicator_alone.py", ranks=2, gpu=gpu)
    assert "sum over 2 ranks: 3.0\nrank 0 heard from rank 1\n" in output
    assert f"Allreduce: 8000 bytes by {'nccl' if gpu else 'mpi'}" in output
    assert re.search("Issend: 8000 bytes by (mpi|staged)", output)


@ON_EACH_DEVICE
def test_ensemble_means(gpu):
    output = output_of("ensemble_means.py", ranks=2, gpu=gpu)
    pairs = re.findall(r"([\d.]+) \(exact ([\d.]+)\)", output)
    assert len(pairs) == 16
    for measured, exact in pairs:  # 40,000 members: the standard error is at most 0.007
        assert float(measured) == pytest.approx(float(exact), abs=0.03)


@ON_EACH_DEVICE
def test_pysdc_matches_its_own_cpu_result(gpu):
    output = output_of("pysdc_on_ncclcomm.py", *([] if gpu else ["--cpu"]), ranks=3, gpu=gpu)
    results = re.findall(r"across_(\w+): off by (\S+), Bcast by (\w+)", output)
    assert [name for name, _, _ in results] == ["steps", "nodes"]
    for _, difference, transport in results:
        assert float(difference) < 1e-12
        assert transport == ("nccl" if gpu else "mpi")


@ON_EACH_DEVICE
def test_own_stencil_in_time_matches_one_rank(gpu, tmp_path):
    arguments = ("--points", "11", "--steps", "2", "--out", tmp_path / "stencil.h5")
    device = [] if gpu else ["--numpy"]
    output = output_of("own_stencil_in_time.py", *arguments, *device, ranks=4, gpu=gpu)
    way = "nccl" if gpu else "mpi"
    assert f"space 2 x time 2 on the {'gpu' if gpu else 'cpu'}" in output
    assert f"halos by {way}, steps by {way}" in output
    assert float(re.search(r"result by (\S+)", output)[1]) < 1e-8


# Runs the stencil, and then reads what its communicator has counted.
COUNTING_STENCIL = f"""
import runpy
import cupy
grid = runpy.run_path({str(PLAYGROUNDS / "halo_stencil.py")!r})["grid"]
if grid.rank == 0:
    for (call, transport), tally in grid.stats.items():
        print(f"{{call}}: {{tally.bytes}} bytes by {{transport}}")
"""
EVERY_EXCHANGE = ("--exchange", "neighbor", "sendrecv", "isend", "persistent")


def assert_stencil_is_right(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr
    errors = re.findall(r"ranks: off by (\S+)", finished.stdout)
    assert len(errors) == 4
    assert max(map(float, errors)) < 1e-13


def test_halo_stencil_is_a_plain_mpi4py_program():
    script = PLAYGROUNDS / "halo_stencil.py"
    assert not re.search("(import|from) pintcomm", script.read_text())
    arguments = ("--numpy", "--points", "13", "--steps", "5", *EVERY_EXCHANGE)
    assert_stencil_is_right(run_python(script, *arguments, ranks=3))


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [long(2), 3])
def test_halo_stencil_under_exec_goes_by_nccl(ranks, tmp_path):
    (script := tmp_path / "counting.py").write_text(COUNTING_STENCIL)
    arguments = ("--points", "12", "--steps", "3", *EVERY_EXCHANGE)
    finished = run_pintcomm("exec", script, *arguments, ranks=ranks, gpu=True)
    assert_stencil_is_right(finished)
    edges = 3 * 8 * 2 * (12 + 12 // ranks)
    assert f"Neighbor_alltoallv: {edges} bytes by nccl" in finished.stdout
    assert f"Sendrecv: {edges} bytes by nccl" in finished.stdout


@pytest.mark.gpu
def test_the_benchmark_checks_and_times_every_target():
    output = output_of("benchmarks/communication.py", "--seconds", "0.01", ranks=1, gpu=True)
    for target in ("under 2 us", "at most 1.05", "1.5", "10"):
        assert f"target {target}: " in output
    assert "Skipping" not in output


def test_the_examples_in_the_manual_run():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/arrays.md").read_text(), re.S)
    assert len(examples) == 3
    finished = run_python("-c", "\n".join(examples), ranks=2)
    assert finished.returncode == 0, finished.stderr
