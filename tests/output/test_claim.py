import errno
import os
import subprocess
import sys
from unittest import mock

import pytest

import pintcomm
from tests.output.scripted import assert_complete, contents, killed_run, run, scripted_case


@pytest.mark.parametrize("killed", [False, True])
def test_a_result_is_replaced_only_on_request_and_after_set_up(tmp_path, killed):
    path, refused = tmp_path / "a.h5", scripted_case(parameters__refused=1)
    killed_run(scripted_case(), path, 6) if killed else run(scripted_case(), out=path)
    before = contents(tmp_path)
    with pytest.raises(pintcomm.InputError, match=r"exists already.*--resume.*--overwrite"):
        run(refused, out=path)
    with pytest.raises(pintcomm.InputError, match="set-up was refused"):
        run(refused, out=path, overwrite=True)
    assert contents(tmp_path) == before
    assert_complete(run(scripted_case((4,), time__end=0.25), out=path, overwrite=True), end=0.25)


def test_two_runs_cannot_write_one_file_by_any_name(tmp_path, monkeypatch):
    monkeypatch.setattr("pintcomm.output.recording.claim._PATIENCE_SECONDS", 0.01)
    (tmp_path / "link.h5").symlink_to(tmp_path / "a.h5")
    tried = []

    def second_run(step):
        if step.index in (3, 4):
            with pytest.raises(pintcomm.InputError, match="another run is writing"):
                run(scripted_case(), out=tmp_path / "link.h5", overwrite=True)
            tried.append(step.index)

    assert_complete(run(scripted_case(), out=tmp_path / "a.h5", callback=second_run))
    assert tried == [3, 4]


def is_locked_for_others(lock):
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    ended = subprocess.run(
        [sys.executable, "-S", "-c", probe, lock], capture_output=True, timeout=60
    )
    return b"BlockingIOError" in ended.stderr or b"PermissionError" in ended.stderr


def test_the_record_lock_outlasts_a_load_and_a_refused_run_in_its_process(tmp_path, monkeypatch):
    monkeypatch.setattr("pintcomm.output.recording.claim._PATIENCE_SECONDS", 0.01)
    path, lock, seen = tmp_path / "a.h5", tmp_path / "a.h5.lock", []
    lock.write_text("the user's")

    def meddle(step):
        if step.index == 6:
            assert len(pintcomm.load(path)["u"]) == 2
            with pytest.raises(pintcomm.InputError, match="another run is writing"):
                run(scripted_case(), out=path, resume=True)
            run(scripted_case(), out=tmp_path / "b.h5")
            seen.append(is_locked_for_others(lock))

    assert_complete(run(scripted_case(), out=path, callback=meddle))
    assert (seen, is_locked_for_others(lock), lock.read_text()) == ([True], False, "the user's")


def test_a_file_system_without_locks_gets_a_warning(tmp_path):
    no_locks = mock.patch("fcntl.lockf", side_effect=OSError(errno.ENOSYS, "not implemented"))
    with no_locks, pytest.warns(UserWarning, match="no file locks"):
        assert_complete(run(scripted_case(), out=tmp_path / "a.h5"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"out": ".", "overwrite": True}, "a folder"),
        ({"out": "pipe", "overwrite": True}, "not a regular file"),
        ({"out": "b.h5.parts/a.h5"}, "cannot write"),
        ({"out": "b.h5"}, "side files need the name"),
        ({"out": 3}, "out must be a path"),
        ({"out": "a.h5", "overwrite": True, "resume": True}, "choose one"),
        ({"resume": True}, "resume needs"),
        ({"callback": 3}, "callback must be a function"),
        ({"case": {"equations": {}}}, "case must be a Case"),
    ],
)
def test_bad_arguments_are_refused_before_set_up(tmp_path, monkeypatch, options, named):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    (tmp_path / "b.h5.parts").touch()
    with pytest.raises(pintcomm.InputError, match=named):
        run(**{"case": scripted_case(parameters__refused=1), **options})
    assert sorted(os.listdir()) == ["b.h5.parts", "pipe"]


def test_files_of_the_user_among_the_side_files_stay(tmp_path):
    notes = tmp_path / "a.h5.parts" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    run(scripted_case(), out=tmp_path / "a.h5")
    assert list(notes.parent.iterdir()) == [notes]
