"""Several ranks on scripted events: whatever one rank meets, all end together."""

import errno
import signal
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.output.format.parts import Parts
from pintcomm.output.recording import merge
from pintcomm.output.recording.loop import follow
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.records import Pause, Position
from tests.output.scripted import (
    Scripted,
    assert_complete,
    assert_snapshots,
    contents,
    killed_run,
    run,
    scripted_case,
)
from tests.support.ranks import on_ranks


@on_ranks(2, 3)
def test_every_layout_writes_whole_snapshots(comm, tmp_path):
    for space in (1, comm.size):
        case = scripted_case(parallel__space=space)
        assert_complete(run(case, comm=comm, out=tmp_path / f"{space}.h5"))
        in_memory, rows = run(case, comm=comm), Scripted(case, "cpu", comm).rows
        assert_complete(in_memory, rows=rows)
        np.testing.assert_array_equal(in_memory.x, (np.arange(7) * 2 * np.pi / 7)[rows])


@on_ranks(3)
def test_a_killed_run_resumes_on_other_layouts(comm, tmp_path):
    path, case = tmp_path / "a.h5", scripted_case(output__checkpoint_seconds=0)
    for space, index in [(3, 3), (1, 6), (2, 10), (3, 14)]:
        killed_run(
            case.replace({"parallel.space": space}), path, index, resume=index > 3, comm=comm
        )
        comm.Barrier()
        left = pintcomm.load(path)
        assert len(left.t) == 1 + index // 4
        assert_snapshots(left)
        np.testing.assert_array_equal(pintcomm.load(path)["w", :, 1::3], left["w"][:, 1::3])
    result = run(case.replace({"parallel.space": 2}), comm=comm, out=path, resume=True)
    assert_complete(result)
    assert result.summary.steps == 3


@on_ranks(2)
def test_an_existing_result_ends_all_ranks_and_is_untouched(comm, tmp_path):
    run(scripted_case(), comm=comm, out=tmp_path / "a.h5")
    before = (tmp_path / "a.h5").read_bytes()
    with pytest.raises(pintcomm.InputError, match="exists already"):
        run(scripted_case(), comm=comm, out=tmp_path / "a.h5")
    comm.Barrier()
    assert contents(tmp_path) == {tmp_path / "a.h5": before}


@on_ranks(2)
@pytest.mark.parametrize(
    ("kind", "number", "snapshots"), [("snapshots", 2, 2), ("checkpoints", 6, 2)]
)
def test_a_full_disk_on_one_rank_ends_all(comm, tmp_path, kind, number, snapshots):
    case, write = scripted_case(parallel__space=2, output__checkpoint_seconds=0), Parts.write

    def failing(parts, path, *arguments, **attributes):
        if comm.rank == 1 and path.parent.name == kind and path.name.startswith(f"{number:08d}"):
            raise OSError(errno.ENOSPC, "No space left")
        write(parts, path, *arguments, **attributes)

    full = pytest.raises(pintcomm.PintcommError, match="No space left")
    with mock.patch.object(Parts, "write", failing), full:
        run(case, comm=comm, out=tmp_path / "a.h5", callback=lambda step: None)
    assert len(pintcomm.load(tmp_path / "a.h5").t) == snapshots
    assert_complete(run(scripted_case(), comm=comm, out=tmp_path / "a.h5", resume=True))


@on_ranks(2)
def test_a_callback_on_one_rank_ends_all_with_its_exception(comm):
    class UnpicklableError(Exception):
        pass

    for error, elsewhere in [(KeyError, KeyError), (UnpicklableError, pintcomm.PintcommError)]:

        def callback(step, error=error):
            if step.index == 3:
                raise error(f"saw {step['u'].shape}")

        with pytest.raises(error if comm.rank == 1 else elsewhere, match=r"saw \(7, 5\)"):
            run(scripted_case(), comm=comm, callback=callback if comm.rank == 1 else None)


@on_ranks(2)
def test_a_signal_to_one_rank_checkpoints_all(comm, tmp_path):
    def callback(step):
        if comm.rank == 1 and step.index == 6:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match=r"SIGTERM at t = 0\.375"):
        run(scripted_case(parallel__space=2), comm=comm, out=tmp_path / "a.h5", callback=callback)
    result = run(scripted_case(parallel__space=2), comm=comm, out=tmp_path / "a.h5", resume=True)
    assert_complete(result)
    assert result.summary.steps == 10


@on_ranks(2)
def test_ranks_confer_seldom_when_steps_are_quick(comm):
    world = mock.Mock(wraps=comm)
    pauses = (Pause(Position(float(i), i, 1.0), dict) for i in range(6400))
    with mock.patch("pintcomm.output.recording.loop._CONFER_SECONDS", 1e6):
        assert follow(pauses, world, MemoryRecorder()).position.steps == 6399
    assert 100 <= world.allgather.call_count <= 110


@on_ranks(2)
def test_no_whole_field_is_read_to_resume_merge_or_draw(comm, tmp_path):
    from pintcomm.output.plots import cuts, figure_of
    from pintcomm.output.recording.resume import plan_resumption

    path, case = tmp_path / "a.h5", scripted_case((1024, 512), time__end=0.125)
    killed_run(case.replace({"output.checkpoint_seconds": 0}), path, 2, comm=comm)
    comm.Barrier()
    result, field_bytes = pintcomm.load(path), 1024 * 512 * 8

    def peak(action):
        tracemalloc.start()
        action()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The real field and the complex one are three real fields' worth.
    rows = slice(512 * comm.rank, 512 * (comm.rank + 1))
    assert (
        peak(lambda: plan_resumption(case, result._source).start((rows,))) < 0.9 * 3 * field_bytes
    )
    comm.Barrier()
    if comm.rank == 0:
        with mock.patch.object(cuts, "MOST_PIXELS", 64):
            assert figure_of(result, "state").axes[0].images[0].get_array().shape == (64, 64)
        summary = run(scripted_case(), comm=pintcomm.comm.protocol.Alone()).summary
        assert peak(lambda: merge.merge(result._source, "failed", summary, {})) < 0.7 * field_bytes
        assert_snapshots(pintcomm.load(path))
