import json
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pintcomm
from pintcomm.comm.protocol import Alone
from pintcomm.output import Result
from pintcomm.output.recording import merge
from pintcomm.output.recording.loop import follow
from pintcomm.output.recording.memory import MemoryRecorder
from pintcomm.records import Pause, Position, Snapshot, Step
from tests.output.scripted import (
    assert_complete,
    assert_snapshots,
    axes_of,
    contents,
    exact,
    killed_run,
    run,
    scripted_case,
)
from tests.support.cases import sample_count
from tests.support.overhead import untraced


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return run(scripted_case(), out=tmp_path_factory.mktemp("result") / "a.h5").path


@pytest.mark.parametrize("shape", [(9,), (7, 5), (3, 4, 5)])
def test_memory_file_and_load_give_the_same(shape, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(merge, "SLAB_BYTES", 64)
    case = scripted_case(shape)
    in_memory = run(case)
    assert not list(tmp_path.iterdir())
    for result in (in_memory, run(case, out="new/a.h5"), pintcomm.load("new/a.h5")):
        assert_complete(result)
        assert (result.case, result.summary) == (case, in_memory.summary)
        assert list(result) == ["u", "w"]
        assert set(result.diagnostics) == {"t", "k", "decay", "turn", "twice", "power"}
        assert [hasattr(result, name) for name in "xyz"] == [i < len(shape) for i in range(3)]
        for name, values in axes_of(shape).items():
            np.testing.assert_array_equal(getattr(result, name), values)
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["a.h5"]


def test_the_layout_of_the_file(path):
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["case"])["domain"]["boundary"] == "periodic"
        assert (file["u"].shape, file["w"].dtype) == ((5, 7, 5), complex)
        assert [axis[0].name for axis in file["u"].dims] == ["/t", "/x", "/y"]
        assert file["steps/residuals"].shape == (16, 6)
        assert file["diagnostics/decay"].shape == (17,)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_xarray_opens_it_with_coordinates(path, engine):
    import xarray  # here, since `make test-gpu` collects this file where xarray may be missing

    if engine not in xarray.backends.list_engines():
        pytest.skip(f"{engine} is not installed")
    options = {"engine": engine, **({"auto_complex": True} if engine == "netcdf4" else {})}
    with xarray.open_dataset(path, **options) as data:
        assert data.u.dims == data.w.dims == ("t", "x", "y")
        np.testing.assert_array_equal(data.y, axes_of((7, 5))["y"])
        np.testing.assert_allclose(data.w.sel(t=0.5), exact("w", 0.5, (7, 5)))
    with xarray.open_dataset(path, group="steps", **options) as steps:
        assert steps.residuals.dims == ("step", "sweep")
        assert steps.t.sel(step=4) == 0.25
    with xarray.open_dataset(path, group="diagnostics", **options) as diagnostics:
        assert diagnostics.twice.dims == ("snapshot_t", "x", "y")
        assert diagnostics.power.dims == ("snapshot_t", "k")
        assert diagnostics.turn.sel(step=0) == 1


@pytest.fixture(scope="module")
def sources(path, tmp_path_factory):
    """In memory, merged, and half merged with the rest in side files."""
    other = run(scripted_case(time__end=0.5), out=tmp_path_factory.mktemp("half") / "b.h5").path
    killed_run(scripted_case(time__end=2), other, 17, resume=True)
    return run(scripted_case())._source, pintcomm.load(path)._source, pintcomm.load(other)._source


@settings(max_examples=sample_count(30, 300), deadline=None, derandomize=True)
@given(st.lists(st.integers(-5, 4) | st.slices(5), min_size=1, max_size=3))
def test_a_part_is_what_numpy_would_give(sources, index):
    for source in sources:
        whole = Result(source)["w"]
        np.testing.assert_array_equal(
            Result(source)[("w", *index)], whole[tuple(index)], strict=True
        )


def test_one_snapshot_is_read_alone(tmp_path):
    result = run(scripted_case((200, 100), output__every=0.0625), out=tmp_path / "a.h5")
    tracemalloc.start()
    last = result["u", -1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(last, exact("u", 1, (200, 100)), atol=1e-14)
    assert peak < 3 * last.nbytes


@pytest.mark.parametrize(
    ("key", "error", "text"),
    [
        ("v", KeyError, "hold u, w, twice, power"),
        (("u", 5), IndexError, "length 5"),
        (("u", 0, 0, 0, 0), IndexError, "4 indices"),
        (("u", 0.5), TypeError, "integers and slices"),
    ],
)
def test_a_bad_index_is_named(path, key, error, text):
    with pytest.raises(error, match=text):
        pintcomm.load(path)[key]


def test_a_killed_run_loads_and_is_left_as_it_was(tmp_path):
    killed_run(scripted_case(output__checkpoint_seconds=0), tmp_path / "a.h5", 11)
    before = contents(tmp_path)
    result = pintcomm.load(tmp_path / "a.h5")
    assert repr(result) == "<Result of u, w: 3 snapshots from t = 0 to 0.5, unmerged>"
    assert_snapshots(result)
    assert (len(result.steps["t"]), result.summary) == (10, None)
    assert contents(tmp_path) == before


def test_a_replaced_file_is_never_read_as_the_old_one(tmp_path):
    first = run(scripted_case(), out=tmp_path / "a.h5")
    second = run(scripted_case(time__end=2), out=tmp_path / "a.h5", overwrite=True)
    with pytest.raises(pintcomm.PintcommError, match="replaced or removed"):
        first["u"]
    second.path.unlink()
    with pytest.raises(pintcomm.PintcommError, match="replaced or removed"):
        second["u"]


def test_other_files_are_refused_by_name(tmp_path, path):
    (tmp_path / "text.h5").write_text("no HDF5")
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:5000])
    h5py.File(tmp_path / "foreign.h5", "w").close()
    with h5py.File(tmp_path / "newer.h5", "w") as file:
        file.attrs["format_version"] = 99
    causes = {
        "none": "there is no result",
        "text": "not a result",
        "cut": "damaged",
        "foreign": "not a result",
        "newer": "format version 99",
    }
    for name, cause in causes.items():
        with pytest.raises(pintcomm.InputError, match=cause):
            pintcomm.load(tmp_path / f"{name}.h5")


@pytest.mark.parametrize("shape", [(), (2,), (2, 1, 2, 3)])
def test_a_recorder_needs_no_case_and_copies_what_it_gets(shape):
    def events():
        u = np.zeros(shape)
        for index in range(5000):
            u[...] = index
            yield Step(index, float(index), 1.0, 2)
            if index in (0, 4999):
                yield Snapshot(float(index), {"u": u})
            yield Pause(Position(float(index), index, 1.0), dict)

    recorder, seen = MemoryRecorder(), []
    assert not follow(events(), Alone(), recorder, lambda step: seen.append(step.index)).early
    result = Result(recorder)
    np.testing.assert_array_equal(result["u"], [np.zeros(shape), np.full(shape, 4999)])
    assert result.steps["t"].tolist() == seen == list(range(1, 5000))
    assert result.case is None


@untraced()
def test_memory_does_not_grow_with_steps_or_snapshots(tmp_path, monkeypatch):
    for module in ("recording.writer", "format.stored"):
        monkeypatch.setattr(f"pintcomm.output.{module}.BLOCK_STEPS", 128)
    monkeypatch.setattr("pintcomm.output.format.steps.TIMELINE_STEPS", 10)

    def peak(end):
        case = scripted_case((64, 64), time__dt=2**-9, time__end=end)
        tracemalloc.start()
        try:
            result = run(case, out=tmp_path / "a.h5", overwrite=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            assert result.steps["t"].tolist() == [i / 512 for i in range(1, 512 * end + 1)]

    assert peak(8) < 1.25 * peak(1)
