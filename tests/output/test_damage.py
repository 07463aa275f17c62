"""Side files that are lost, damaged or listed late."""

import os
import shutil
from pathlib import Path
from unittest import mock

import h5py
import pytest

import pintcomm
from pintcomm import InputError
from tests.output.scripted import (
    assert_complete,
    assert_snapshots,
    contents,
    killed_run,
    run,
    scripted_case,
)
from tests.support.modes import IS_LONG
from tests.support.ranks import on_ranks

CASE = scripted_case((3,), output__checkpoint_seconds=0)
DAMAGE = {
    "missing": Path.unlink,
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "emptied": lambda file: h5py.File(file, "w").close(),
}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Runs with snapshots 0 to 3 and a checkpoint after step 13. One continues a result."""
    folder = tmp_path_factory.mktemp("killed")
    killed_run(CASE, folder / "fresh/a.h5", 14)
    run(CASE.replace({"time.end": 0.25}), out=folder / "continuing/a.h5")
    killed_run(CASE, folder / "continuing/a.h5", 14, resume=True)
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("start", ["fresh", "continuing"])
def test_any_damaged_file_is_found_before_stepping_and_the_advice_works(
    killed, tmp_path, start, damage
):
    patterns = [
        "header.h5",
        "snapshots/*2_t*",
        "snapshots/*3_t*",
        "checkpoints/*.h5",
        "steps/*07-*",
    ]
    if not IS_LONG:  # The other start takes the rest.
        patterns = patterns[(list(DAMAGE).index(damage) + (start == "fresh")) % 2 :: 2]
    for number, pattern in enumerate(patterns):
        folder = shutil.copytree(killed / start, tmp_path / str(number))
        path, parts = folder / "a.h5", folder / "a.h5.parts"
        [file] = parts.glob(pattern)
        DAMAGE[damage](file)
        before = contents(folder)
        with pytest.raises(InputError, match=r"header\.h5|from a copy") as refusal:
            run(CASE, out=path, resume=True, callback=lambda step: pytest.fail("it stepped"))
        with pytest.raises(InputError, match="exists already"):
            run(CASE, out=path)
        assert contents(folder) == before
        if pattern == "header.h5":
            assert_complete(run(CASE, out=path, overwrite=True))
            continue
        assert "the folder checkpoints/" in str(refusal.value)
        shutil.rmtree(parts / "checkpoints")
        if pattern.startswith("snapshots"):
            assert ("numbered 2 and up" in str(refusal.value)) == ("2" in pattern)
            for later in parts.glob("snapshots/*[23]_t*" if "2" in pattern else pattern):
                later.unlink()
        assert_complete(run(CASE, out=path, resume=True))
        assert list(folder.iterdir()) == [path]


def test_snapshots_after_a_gap_are_kept_and_load(tmp_path):
    path, case = tmp_path / "a.h5", scripted_case()
    killed_run(case, path, 14)
    next(tmp_path.glob("*/snapshots/*1_t*")).unlink()
    with pytest.raises(InputError, match=r"snapshot 1 is missing.*numbered 1 and up: --resume"):
        run(case, out=path, resume=True)
    with pytest.warns(UserWarning, match="has lost 1 of its snapshots"):
        left = pintcomm.load(path)
    assert left.t.tolist() == [0, 0.5, 0.75]
    assert_snapshots(left)


def test_a_damaged_last_snapshot_past_the_checkpoint_is_made_again(tmp_path):
    killed_run(scripted_case(), tmp_path / "a.h5", 14)
    DAMAGE["truncated"](next(tmp_path.glob("*/snapshots/*3_t*")))
    with pytest.warns(UserWarning, match="00000003.*made again"):
        assert_complete(run(scripted_case(), out=tmp_path / "a.h5", resume=True))


def test_snapshots_dropped_for_another_step_size_are_not_missed(tmp_path):
    path, slow = tmp_path / "a.h5", CASE.replace({"output.checkpoint_seconds": 300})
    killed_run(slow, path, 14)
    killed_run(CASE, path, 3, resume=True)
    killed_run(slow.replace({"time.dt": 1 / 32}), path, 4, resume=True)
    assert_snapshots(run(slow.replace({"time.dt": 1 / 32}), out=path, resume=True))


def test_a_checkpoint_without_a_count_warns_of_a_lost_snapshot(killed, tmp_path):
    folder = shutil.copytree(killed / "fresh", tmp_path / "copy")
    with h5py.File(next(folder.glob("*/checkpoints/*.h5")), "r+") as file:
        del file.attrs["snapshot_count"]
    next(folder.glob("*/snapshots/*3_t*")).unlink()
    with pytest.warns(UserWarning, match=r"no snapshot at t = 0\.75"):
        run(CASE, out=folder / "a.h5", resume=True)


def test_a_truncated_result_is_refused_with_advice(killed, tmp_path):
    folder = shutil.copytree(killed / "continuing", tmp_path / "copy")
    DAMAGE["truncated"](folder / "a.h5")
    before = contents(folder)
    with pytest.raises(InputError, match=r"a\.h5 .*damaged.*from a copy"):
        run(CASE, out=folder / "a.h5", resume=True)
    assert contents(folder) == before


def lagging(prefix, listings):
    """The first listings that would show rank 1's file of that number leave it out."""
    listdir, left = os.listdir, iter(range(listings))

    def late(folder):
        names = listdir(folder)
        hidden = [name for name in names if name.startswith(prefix) and "rows3-7" in name]
        is_late = hidden and next(left, None) is not None
        return [name for name in names if not (is_late and name in hidden)]

    return mock.patch("os.listdir", late)


@on_ranks(2)
def test_the_merge_waits_for_a_late_listing_or_keeps_the_side_files(comm, tmp_path):
    case = scripted_case(parallel__space=2, output__checkpoint_seconds=0)
    for number, prefix in enumerate(["00000004_t1.0", "00000002_t0.5", "00000016"]):
        with lagging(prefix, 3):
            assert_complete(run(case, comm=comm, out=tmp_path / f"{number}.h5"))
    impatient = mock.patch("pintcomm.output.recording.writer._PATIENCE_SECONDS", 0.05)
    failure = pytest.raises(pintcomm.PintcommError, match=r"snapshot 4 was written.*--resume")
    with lagging("00000004_t1.0", 10**6), impatient, failure:
        run(case, comm=comm, out=tmp_path / "a.h5")
    result = run(case, comm=comm, out=tmp_path / "a.h5", resume=True)
    assert_complete(result)
    assert result.summary.steps == 0
