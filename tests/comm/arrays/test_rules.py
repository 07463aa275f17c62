"""Small inputs that break libraries like this one, and the rules that settle them."""

import numpy as np
import pytest

from pintcomm import InputError
from tests.comm.arrays.groups import in_groups


@in_groups(2)
def test_a_column_is_reduced_by_its_elements(rig):
    matrix = rig.put(np.arange(12.0).reshape(3, 4))
    rig.group.allreduce(matrix[:, 1])
    rig.expect(matrix, [[0, 2, 2, 3], [4, 10, 6, 7], [8, 18, 10, 11]])


@in_groups(2)
def test_indices_are_kept_between_c_and_fortran_order(rig):
    values = np.arange(6.0).reshape(2, 3)

    def mine(scale):
        return rig.put(scale * values) if rig.rank else rig.put((scale * values).T.copy()).T

    assert mine(1).flags.c_contiguous == bool(rig.rank)
    rig.expect(rig.group.allreduce(mine(1)), 2 * values)
    rig.expect(rig.group.bcast(mine(rig.rank + 1), root=0), values)
    rig.expect(rig.group.allgather(mine(1)), np.vstack([values, values]))


@in_groups(2)
def test_complex_sum_product_and_no_order(rig):
    value = [[1 + 2j], [3 + 4j]][rig.rank]
    rig.expect(rig.group.allreduce(rig.put(value)), 4 + 6j)
    real, product = rig.group.allreduce([rig.put([np.inf]), rig.put(value)], op="prod")
    rig.expect(product, -5 + 10j)
    rig.expect(real, np.inf)
    rig.expect(rig.group.allreduce(rig.put(value), op="prod", wire_dtype="float16"), -5 + 10j)
    with pytest.raises(InputError, match="complex numbers have no 'max'"):
        rig.group.allreduce(rig.put(value), op="max")


@in_groups(2)
def test_types_that_nccl_or_mpi_lack(rig):
    flags = [[True, False, False], [True, True, False]][rig.rank]
    arrays = [rig.put(flags), rig.put([30000, -2], "int16"), rig.put([1.5], "float16")]
    either, wrapped, half = rig.group.allreduce([*arrays])
    rig.expect(either, [True, True, False])
    rig.expect(wrapped, [60000 - 2**16, -4])
    rig.expect(half, 3)
    rig.expect(rig.group.allreduce(rig.put(flags), op="prod"), [True, False, False])


@in_groups(2)
def test_integers_stay_exact_beside_floats(rig):
    arrays = [rig.put([2**60 + 1]), rig.put([0.5], "float32")]
    large, _ = rig.group.allreduce(arrays, wire_dtype="float16")
    rig.expect(large, 2**61 + 2)


@in_groups(3, 4)
def test_a_float16_mean_does_not_overflow(rig):
    for wire_dtype in (None, "float16"):
        values = rig.put([30000, 32768], "float16")
        rig.group.allreduce(values, op="mean", wire_dtype=wire_dtype)
        if wire_dtype and rig.size == 3:  # 3 x 7500 lies between two float16 numbers
            np.testing.assert_allclose(rig.get(values), [30000, 32768], rtol=2**-10)
        else:
            rig.expect(values, [30000, 32768])


@in_groups(3)
def test_nan_wins_max_and_min_from_any_rank(rig):
    tiny = np.finfo(np.float64).smallest_subnormal
    table = np.array(
        [
            [np.nan, 1, 1, -np.inf, -1, tiny],
            [1, -np.nan, 2, np.inf, -3, 0],
            [2, 2, np.nan, 0, -2, -tiny],
        ]
    )
    for op, expected in (("max", table.max(axis=0)), ("min", table.min(axis=0))):
        for dtype in ("float16", "float32", "float64"):
            rig.expect(rig.group.allreduce(rig.put(table[rig.rank], dtype), op=op), expected)


@in_groups(2)
def test_integers_have_no_mean_and_no_scale(rig):
    counts = rig.put([1, 2])
    for options in ({"op": "mean"}, {"op": "adasum"}, {"prescale": 0.5}, {"postscale": 2}):
        with pytest.raises(InputError, match="floating-point"):
            rig.group.allreduce(counts, **options)
    rig.expect(counts, [1, 2])


@in_groups(2)
def test_missing_arrays_are_zeros_only_with_like(rig):
    def arrays():
        middle = rig.put([[5, 6]], "float32") if rig.rank else None
        return [rig.put([1.0]), middle, rig.put([2j])]

    like = [rig.put([9.0]), rig.put([[9, 9]], "float32"), None]
    given = arrays()
    assert rig.group.allreduce(given, like=like) is given
    as_tuple = rig.group.allreduce_async(tuple(arrays()), like=like).wait()
    for result in (given, as_tuple):
        for array, expected in zip(result, (2, [[5, 6]], 4j), strict=True):
            rig.expect(array, expected)
    rig.expect(rig.group.allreduce(arrays()[1], op="mean", like=like[1]), [[2.5, 3]])
    rig.expect(like[1], 9)

    with pytest.raises(InputError, match=r"on rank 0, array 1 is None.*like="):
        rig.group.allreduce(arrays())
    with pytest.raises(InputError, match="like= has 2 arrays, but 3"):
        rig.group.allreduce(arrays(), like=like[:2])
    with pytest.raises(InputError, match=r"on rank 1, array 1 is float32 \(1, 2\), but like="):
        rig.group.allreduce(arrays(), like=[like[0]] * 2 + [None])


@in_groups(3)
def test_scales_may_differ_between_ranks(rig):
    weight = (0.5, 0.25, 1.0)[rig.rank]
    weighted = rig.group.allreduce(rig.put([4.0, 8.0]), prescale=weight, postscale=rig.rank + 1)
    rig.expect(weighted, np.array([7, 14]) * (rig.rank + 1))
    rig.expect(rig.group.allreduce(rig.put([2j]), op="mean", postscale=1.5), 3j)
    rig.expect(rig.group.allreduce(rig.put([float(rig.rank)]), op="max", prescale=-1), 0)


@in_groups(2)
def test_nothing_to_send_is_no_error(rig):
    assert rig.group.allreduce([]) == []
    assert rig.group.bcast(rig.put(np.zeros((0, 3)))).shape == (0, 3)
    assert rig.group.allgather(rig.put(np.zeros((0, 3)))).shape == (0, 3)
    rig.expect(rig.group.allgather(rig.put(rig.rank)), [0, 1])


@in_groups(2, kinds=["host"])
def test_copies_take_any_plain_dtype_and_read_only_sources(rig):
    def arrays(n):
        record = np.array([(n, n / 2)], [("count", "i2"), ("value", "f8")])
        return [record, np.array([f"rank {n}"]), np.array([n], ">f8"), np.array([n], "M8[D]")]

    mine = arrays(rig.rank)
    for array in mine:
        array.flags.writeable = rig.rank == 0
    for received, sent in zip(rig.group.bcast(mine, root=1), arrays(1), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
    for array, *parts in zip(arrays(rig.rank), arrays(0), arrays(1), strict=True):
        assert rig.group.allgather(array).tolist() == [part.item() for part in parts]
    ones = np.ones(2) if rig.rank == 0 else np.broadcast_to(1.0, 2)
    rig.expect(rig.group.reduce(ones), 2 - rig.rank)


@in_groups(2)
def test_narrow_sums_wrap_and_unsigned_maxima_are_unsigned(rig):
    dtypes = ("int8", "uint8", "int16", "uint16", "uint32", "uint64")
    # Long enough for an MPI's vector code.
    tops = [np.full(256, np.iinfo(dtype).max, dtype) for dtype in dtypes]
    for top, total in zip(tops, rig.group.allreduce([rig.put(top) for top in tops]), strict=True):
        rig.expect(total, top + top)
    for op in ("max", "min"):
        results = rig.group.allreduce([rig.put(top * rig.rank) for top in tops], op=op)
        for top, result in zip(tops, results, strict=True):
            rig.expect(result, top if op == "max" else 0)
