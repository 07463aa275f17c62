import json

import pytest

from pintcomm import InputError
from pintcomm.cli.bench import bench
from pintcomm.tools import bench as tool
from pintcomm.tools.bench import OPERATIONS, read_operation, read_size
from pintcomm.tools.bench_report import size_text, time_text
from tests.support.launch import run_pintcomm, run_python
from tests.support.ranks import on_ranks


def test_sizes_and_operations_are_read_as_people_type_them():
    sizes = [read_size(text) for text in ("8", "64k", " 32 MiB", "1GB", "16B")]
    assert sizes == [8, 2**16, 2**25, 2**30, 16]
    assert read_operation(" issend") == "Issend"
    for text in ("0", "12", "-8", "3G", "1e6", ""):
        with pytest.raises(InputError, match="multiple of 8 bytes"):
            read_size(text)
    with pytest.raises(InputError, match="Allreduce, Bcast"):
        read_operation("Scan")


def test_figures_get_their_units():
    assert [size_text(n) for n in (8, 1536, 2**25)] == ["8 B", "1.5 KiB", "32 MiB"]
    assert [time_text(t) for t in (2.5e-6, 0.018, 3)] == ["2.5 us", "18 ms", "3 s"]


def test_a_picture_of_unknown_type_is_refused_before_measuring(tmp_path):
    with pytest.raises(InputError, match="--out must end in"):
        bench(out=tmp_path / "bench.txt")


def test_the_table_is_printed_once_and_plotted(tmp_path):
    picture = tmp_path / "new" / "bench.png"
    finished = run_pintcomm("bench", "--sizes", "8,64K", "--out", picture, ranks=2)
    assert finished.returncode == 0, finished.stderr
    rows = [line.split()[:5] for line in finished.stdout.splitlines()]
    assert rows.count(["Allreduce", "host", "mpi", "64", "KiB"]) == 1
    assert finished.stdout.startswith("2 ranks, ")
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_each_transport_is_timed(tmp_path):
    options = ["--sizes", "1K", "--samples", "2", "--operations", ",".join(OPERATIONS), "--json"]
    finished = run_pintcomm("bench", *options, "--out", tmp_path / "b.svg", ranks=2, gpu=True)
    assert finished.returncode == 0, finished.stderr
    timings = json.loads(finished.stdout)["timings"]
    for operation in OPERATIONS:
        paths = [(t["memory"], t["transport"]) for t in timings if t["operation"] == operation]
        assert paths[0] == ("host", "mpi")
        assert paths[1] in (("GPU", "staged"), ("GPU", "mpi"))
        assert paths[2:] == ([] if operation == "Issend" else [("GPU", "nccl")])
    for timing in timings:
        assert 0 < timing["fastest"] <= timing["seconds"] <= timing["slowest"]
        assert timing["bandwidth"] == pytest.approx(1024 / timing["seconds"])


@on_ranks(1, 2)
def test_buffers_that_do_not_fit_are_explained_on_every_rank(world):
    with pytest.raises(InputError, match=r"host ran out of memory .* smaller --sizes"):
        tool.bench([8, 2**55], ["Bcast"], "cpu", samples=1)
    assert len(tool.bench([8], ["Bcast"], "cpu", samples=1).timings) == 1


def test_a_picture_that_cannot_be_written_loses_no_figures(tmp_path):
    (tmp_path / "file").touch()
    options = ["--sizes", "8", "--operations", "Bcast", "--out", tmp_path / "file" / "b.png"]
    finished = run_pintcomm("bench", *options)
    assert (finished.returncode, "cannot write" in finished.stderr) == (2, True)
    assert "Bcast" in finished.stdout


@pytest.mark.parametrize(
    ("env", "message"), [({}, "needs an MPI library"), ({"PMI_SIZE": "2"}, "2 ranks were started")]
)
def test_without_mpi_it_says_so(env, message):
    program = "import sys; sys.modules['mpi4py'] = None; from pintcomm.cli import main; main()"
    finished = run_python("-c", program, "bench", env=env)
    assert finished.returncode == 2
    assert message in finished.stderr
