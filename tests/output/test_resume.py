import errno
import os
import re
import shutil
import signal
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pintcomm
from pintcomm.output.format import files
from tests.output.scripted import (
    assert_complete,
    assert_snapshots,
    contents,
    killed_run,
    run,
    scripted_case,
)
from tests.support.overhead import untraced


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.mark.parametrize("seconds", [0, 300])
def test_a_killed_run_is_completed(path, seconds):
    case = scripted_case(output__checkpoint_seconds=seconds)
    killed_run(case, path, 7)
    killed_run(case, path, 11, resume=True)
    result = run(case, out=path, resume=True)
    assert_complete(result)
    assert result.summary.steps == (6 if seconds == 0 else 16)
    assert list(path.parent.iterdir()) == [path]


def test_a_finished_run_goes_on_to_a_later_end(path):
    run(scripted_case(time__end=0.5), out=path)
    result = run(scripted_case(time__end=1.5), out=path, resume=True)
    assert_complete(result, end=1.5)
    assert (result.summary.steps, result.case.time.end) == (16, 1.5)


def test_a_finished_run_is_left_alone(path):
    run(scripted_case(), out=path)
    before = contents(path.parent)
    result = run(scripted_case(), out=path, resume=True)
    assert_complete(result)
    assert (result.summary.steps, contents(path.parent)) == (0, before)


def test_with_nothing_to_resume_it_starts_and_says_so(path):
    with pytest.warns(UserWarning, match="starts from the beginning"):
        assert_complete(run(scripted_case(), out=path, resume=True))


@untraced()
@pytest.mark.filterwarnings("ignore:there is no")
@pytest.mark.parametrize("earlier", [False, True], ids=["fresh", "continuing"])
def test_a_kill_between_any_two_changes_to_the_disk_loses_nothing(tmp_path, earlier):
    """The folder is copied before each rename and removal, and every copy is resumed."""
    path, copies = tmp_path / "live" / "a.h5", []
    case = scripted_case((3,), time__end=0.5, output__checkpoint_seconds=0)
    if earlier:
        run(case.replace({"time.end": 0.25}), out=path)

    def copying(change):
        def changed(*arguments, **options):
            # The checkpoints of these steps come and go as those before and after them do.
            is_repeat = re.search(r"checkpoints/0+[23567]\D", str(arguments[0]))
            if os.path.exists(arguments[0]) and not is_repeat:
                copies.append(shutil.copytree(path.parent, tmp_path / str(len(copies))))
            return change(*arguments, **options)

        return changed

    with mock.patch.multiple(os, replace=copying(os.replace), unlink=copying(os.unlink)):
        run(case, out=path, resume=True)
    assert len(copies) > 15
    finished = 0
    for copy in (folder / "a.h5" for folder in copies):
        if finished or copy.exists() or Path(f"{copy}.parts/header.h5").exists():
            left = pintcomm.load(copy)
            assert len(left.t) >= finished
            assert_snapshots(left)
            finished = len(left.t)
        assert_complete(run(case, out=copy, resume=True), end=0.5)
    assert finished == 3


@pytest.mark.parametrize("files_that_fit", [0, 1, 3, 6])
def test_a_full_disk_is_named_and_loses_nothing(path, files_that_fit):
    """The files are the header, 5 snapshots, the steps, a checkpoint and the merged result."""
    count = iter(range(99))

    class OnFullDisk(files.GuardedFile):
        def __init__(self, name, mode):
            super().__init__(name if next(count) < files_that_fit else "/dev/full", mode)

    full = pytest.raises(pintcomm.PintcommError, match=os.strerror(errno.ENOSPC))
    with mock.patch.object(files, "GuardedFile", OnFullDisk), full:
        run(scripted_case(), out=path)
    if files_that_fit:
        assert len(pintcomm.load(path).t) == files_that_fit - 1
        assert_complete(run(scripted_case(), out=path, resume=True))
    else:
        assert_complete(run(scripted_case(), out=path))


def test_a_merge_that_fails_costs_no_steps(path):
    failing = mock.patch(
        "pintcomm.output.recording.merge._copy_steps", side_effect=OSError(errno.ENOSPC, "full")
    )
    with failing, pytest.raises(pintcomm.PintcommError, match=r"full.*--resume"):
        run(scripted_case(), out=path)
    assert not list(path.parent.rglob("*.draft"))
    result = run(scripted_case(), out=path, resume=True)
    assert_complete(result)
    assert result.summary.steps == 0


def signal_at(index, number, times=1):
    return lambda step: step.index == index and [signal.raise_signal(number) for _ in range(times)]


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_checkpoints_and_leaves(path, number, raised):
    handler = signal.getsignal(number)
    with pytest.raises(raised, match=rf"{number.name} at t = 0\.375") as stop:
        run(scripted_case(), out=path, callback=signal_at(6, number, times=2))
    assert (stop.value.code, signal.getsignal(number)) == (128 + number, handler)
    assert (pintcomm.load(path).status, list(path.parent.iterdir())) == ("interrupted", [path])
    with pytest.raises(pintcomm.InputError, match=r"has reached t = 0\.375"):
        run(scripted_case(time__end=0.375), out=path, resume=True)
    result = run(scripted_case(), out=path, resume=True)
    assert_complete(result)
    assert result.summary.steps == 10


def test_a_second_ctrl_c_leaves_at_once(path, monkeypatch):
    monkeypatch.setattr("pintcomm.output.recording.signals._ECHO_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        run(scripted_case(), out=path, callback=signal_at(6, signal.SIGINT, times=2))
    assert pintcomm.load(path).status == "unmerged"


def test_a_run_works_off_the_main_thread(path):
    thread = threading.Thread(target=run, args=[scripted_case()], kwargs={"out": path})
    thread.start()
    thread.join()
    assert_complete(pintcomm.load(path))


def test_a_callback_that_raises_leaves_a_checkpoint(path):
    with pytest.raises(ZeroDivisionError):
        run(scripted_case(), out=path, callback=lambda step: 1 / (step.index - 5))
    result = run(scripted_case(), out=path, resume=True)
    assert_complete(result)
    assert result.summary.steps == 11


@pytest.mark.parametrize("seconds", [0, 300])
def test_a_diverged_run_keeps_its_snapshots_and_goes_on_with_smaller_steps(path, seconds):
    case = scripted_case(parameters__diverges_at=10, output__checkpoint_seconds=seconds)
    with pytest.raises(pintcomm.ConvergenceError, match=r"step 10.*so far are in .*a\.h5$"):
        run(case, out=path)
    left = pintcomm.load(path)
    assert (left.status, left.t.tolist(), len(left.steps["t"])) == ("failed", [0, 0.25, 0.5], 9)
    assert_snapshots(left)

    result = run(case.replace({"time.dt": 1 / 32, "output.every": 0.125}), out=path, resume=True)
    assert_snapshots(result)
    # With no checkpoint, the snapshots of the failed steps are made again.
    assert (8 * result.t).tolist() == ([0, 2, 4, 5, 6, 7, 8] if seconds == 0 else list(range(9)))
    np.testing.assert_array_equal(np.diff(result.diagnostics["t"]), result.steps["dt"])


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"equations.u": "-2*u"}, r'equations.u was "-u" and is now "-2\*u"'),
        ({"domain.shape": [8, 5]}, r"domain.shape was \[7, 5\] and is now \[8, 5\]"),
        ({"domain.boundary": "neumann"}, "domain.boundary"),
        ({"parameters.diverges_at": 99}, "parameters.diverges_at"),
        ({"diagnostics.more": "mean(u)"}, "diagnostics.more was not given"),
        ({"time.start": 0.5}, "time.start"),
        ({"time.end": 0.5}, "has reached t = 1"),
    ],
)
def test_another_case_is_refused_and_changes_nothing(path, changes, named):
    run(scripted_case(), out=path)
    before = contents(path.parent)
    with pytest.raises(pintcomm.InputError, match=named):
        run(scripted_case().replace(changes), out=path, resume=True)
    assert contents(path.parent) == before


def test_spaces_and_the_folder_of_an_input_file_may_change(path):
    run(scripted_case(time__end=0.5, initial__u={"file": "/old/u.npy"}), out=path)
    moved = scripted_case(equations__u="- u", initial__u={"file": "/new/u.npy"})
    assert_complete(run(moved, out=path, resume=True))


def test_the_stored_method_is_kept(path):
    run(scripted_case(time__end=0.5, method__nodes=4), out=path)
    with pytest.warns(UserWarning, match="method.nodes stays 4, not 5"):
        result = run(scripted_case(method__nodes=5), out=path, resume=True)
    assert result.case.method.nodes == 4


def test_another_integrator_is_the_only_difference_that_is_named(path):
    run(scripted_case(time__end=0.5, method__nodes=4), out=path)
    with pytest.warns(UserWarning, match="keeps its method") as caught:
        run(scripted_case(method__integrator="rk222"), out=path, resume=True)
    [warning] = caught
    assert "method.integrator stays sdc, not rk222" in str(warning.message)


def test_missing_files_are_named(path):
    case = scripted_case(output__checkpoint_seconds=0)
    run(case.replace({"time.end": 0.5}), out=path)
    killed_run(case, path, 14, resume=True)
    min(path.parent.glob("*.parts/steps/*")).unlink()
    with pytest.raises(pintcomm.InputError, match="lacks some steps"):
        run(case, out=path, resume=True)
    next(path.parent.glob("*.parts/snapshots/*")).write_bytes(b"")
    with pytest.raises(pintcomm.InputError, match=r"00000003.*damaged"):
        pintcomm.load(path)["u"]
    path.unlink()
    with pytest.raises(pintcomm.InputError, match="which is missing"):
        pintcomm.load(path)
