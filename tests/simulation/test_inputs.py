"""What the ranks must share, and files that a case reads while they change."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest

import pintcomm
from pintcomm import InputError
from pintcomm.equations.files import StoredField
from pintcomm.tools.scan import scan
from tests.equations.harness import make_case
from tests.output.scripted import Killed, kill_at
from tests.support.ranks import on_ranks

pytestmark = pytest.mark.usefixtures("no_picture")


def decay(file, **tables):
    return make_case("-a*rate*u", (4,), definitions={"rate": file}, parameters={"a": 1}, **tables)


@on_ranks(2)
def test_ranks_that_differ_are_refused_by_name(comm, tmp_path):
    rank, own = comm.rank, tmp_path / f"{comm.rank}.npy"
    np.save(own, np.ones(4, ">f4" if rank else int))
    case, out = decay(own), tmp_path / "a.h5"
    other = case.replace({"parameters.a": 1 + rank})
    steps = {"time.dt": [0.1]}

    def refused(key, function, *arguments, **options):
        with pytest.raises(InputError, match=f"{key} differs between the ranks.*MPI.COMM_SELF"):
            function(*arguments, comm=comm, **options)

    refused("parameters.a", pintcomm.run, other)
    refused("time.dt", pintcomm.run, case.replace({"time.dt": 0.1 / (1 + rank)}))
    refused("out", pintcomm.run, case, out=tmp_path / f"{rank}.h5")
    refused("out", pintcomm.run, case, out=None if rank else out)
    refused("overwrite", pintcomm.run, case, out=out, overwrite=rank == 1)
    refused("resume", pintcomm.run, case, out=out, resume=rank == 1)
    refused("parameters.a", pintcomm.study, other)
    refused("vary.time.dt", pintcomm.study, case, [0.1] + [0.05] * rank)
    refused("devices", pintcomm.study, case, devices=["cpu"] if rank else None)
    refused("parameters.a", scan, other, steps, tmp_path)
    refused("vary.parameters.a", scan, case, {"parameters.a": [rank]}, tmp_path)
    refused("out", scan, case, steps, tmp_path / str(rank))

    result = pintcomm.run(case.replace({"parallel.threads": 1 + rank}), "cpu", comm)
    np.testing.assert_allclose(result["u", -1], np.exp(-0.1))
    np.save(own, np.full(4, 1 + rank))
    refused("file of definitions.rate", pintcomm.run, case)
    refused("file of definitions.rate", scan, case, steps, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["0.npy", "1.npy"]


def test_a_resume_needs_the_same_values_in_any_folder(tmp_path):
    first, moved, out = tmp_path / "r.npy", tmp_path / "moved/r.npy", tmp_path / "a.h5"
    moved.parent.mkdir()
    np.save(first, np.ones(4))
    pintcomm.run(decay(first).replace({"time.end": 0.05}), "cpu", out=out)
    np.save(first, [1, 1, 1, 2])
    with pytest.raises(InputError, match=r"definitions\.rate reads .*r\.npy, whose values have"):
        pintcomm.run(decay(first), "cpu", out=out, resume=True)
    np.save(moved, np.ones(4, "f4"))
    result = pintcomm.run(decay(moved), "cpu", out=out, resume=True)
    np.testing.assert_allclose(result["u", -1], np.exp(-0.1))

    with h5py.File(out, "r+") as file:
        del file.attrs["inputs"]
    pintcomm.run(decay(moved).replace({"time.end": 0.12}), "cpu", out=out, resume=True)
    with pytest.raises(InputError, match="have changed"):
        pintcomm.run(decay(first).replace({"time.end": 0.14}), "cpu", out=out, resume=True)


def test_a_scan_does_not_mix_old_and_new_values(tmp_path):
    np.save(file := tmp_path / "r.npy", np.ones(4))
    options = {"out": tmp_path, "device": "cpu"}
    scan(decay(file), {"parameters.a": [1]}, **options)
    with pytest.raises(InputError, match=r"definitions\.rate have changed during the scan"):
        scan(
            decay(file),
            {"parameters.a": [1, 2]},
            progress=lambda _: np.save(file, np.zeros(4)),
            **options,
        )
    with pytest.raises(InputError, match=r"a=1\.h5.*definitions\.rate have changed"):
        scan(decay(file), {"parameters.a": [1, 2]}, **options)
    assert not (tmp_path / "a=2.h5").exists()


def test_a_scan_skips_an_adaptive_result_that_holds_the_default_residual(tmp_path):
    case = make_case("-u", (4,), time={"end": 0.1, "tolerance": 1e-3})
    pintcomm.run(case.replace({"method.residual": 1e-10}), "cpu", out=tmp_path / "time.end=0.1.h5")
    assert scan(case, {"time.end": [0.1]}, tmp_path, device="cpu").skipped == 1


def test_a_file_that_changes_during_set_up_is_refused(tmp_path):
    np.save(file := tmp_path / "r.npy", np.ones(4))
    change = mock.patch.object(
        StoredField, "warning", side_effect=lambda: np.save(file, np.ones(8))
    )
    with change, pytest.raises(InputError, match="changed while it was being read"):
        pintcomm.run(decay(file), "cpu", out=tmp_path / "a.h5")


@pytest.mark.parametrize("earlier", [False, True])
def test_a_killed_run_gives_the_snapshots_that_load_gives(tmp_path, earlier):
    case, out = make_case("1", (4,), output={"every": 0.02}), tmp_path / "r.h5"
    pintcomm.run(case.replace({"time.end": 0.02}), "cpu", out=out)
    with pytest.raises(Killed):
        pintcomm.run(case, "cpu", None, out, kill_at(7), resume=earlier, overwrite=not earlier)
    for snapshot, value in [(-1, 1.06), (2, 1.04), (-3, 1.02)]:
        start = make_case("0", (6,), initial={"u": {"file": out, "snapshot": snapshot}})
        np.testing.assert_allclose(pintcomm.run(start, "cpu")["u", 0], value)


def test_a_run_that_replaced_its_own_start_resumes(tmp_path):
    out = tmp_path / "r.h5"
    pintcomm.run(make_case("1", (4,)), "cpu", out=out)
    again = make_case("1", (4,), initial={"u": out})
    pintcomm.run(again, "cpu", out=out, overwrite=True)
    result = pintcomm.run(again.replace({"time.end": 0.2}), "cpu", out=out, resume=True)
    np.testing.assert_allclose(result["u", :, 0], [1.1, 1.2, 1.3])


def test_a_resume_follows_a_new_tolerance_and_largest_step(tmp_path):
    case, out = make_case("-u", (4,), time={"end": 1, "tolerance": 1e-2}), tmp_path / "a.h5"
    before = len(pintcomm.run(case, "cpu", out=out).steps["t"])
    changes = {"time.end": 2, "time.tolerance": 1e-5, "time.max_dt": 0.05}
    result = pintcomm.run(case.replace(changes), "cpu", out=out, resume=True)
    assert result.steps["dt"][before:].max() <= 0.05 * (1 + 1e-9)
    last = np.nanmin(result.steps["residuals"], axis=1)
    assert last[before:].max() <= 1e-10 < last[:before].max()
