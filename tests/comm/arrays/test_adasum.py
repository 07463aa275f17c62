import numpy as np

from tests.comm.arrays.groups import adasum_by_tree, in_groups


@in_groups(2, 3, 4, kinds=["host", "nccl"])
def test_orthogonal_vectors_add_and_equal_ones_stay(rig):
    orthogonal = rig.put((rig.rank + 1) * np.eye(rig.size)[rig.rank])
    equal, zero = rig.put([1, -2, 3.5], "float32"), rig.put([0.0, 0.0])
    rig.group.allreduce([orthogonal, equal, zero], op="adasum")
    rig.expect(orthogonal, np.arange(1, rig.size + 1))
    rig.expect(equal, [1, -2, 3.5])
    rig.expect(zero, 0)


@in_groups(2)
def test_dot_products_are_taken_in_float64(rig):
    for dtype, value in (("float16", 30000), ("float32", 2.0**100)):
        values = rig.put([value] * 5, dtype)
        rig.expect(rig.group.allreduce(values, op="adasum", wire_dtype=dtype), value)


@in_groups(7, kinds=["host"])
def test_any_number_of_ranks_follows_the_definition(rig):
    random = np.random.default_rng(0)
    real, short = random.normal(1, 1, (7, 37)), random.normal(1, 1, (7, 1))
    waves = random.normal(size=(7, 2, 3)) + 1j * random.normal(size=(7, 2, 3))
    for size in (1, 5, 6, 7):
        group = rig.group.subgroup(range(size))
        if group is None:
            continue
        for tables in ([real, short, waves], [short]):
            results = group.allreduce([table[rig.rank].copy() for table in tables], op="adasum")
            for result, table in zip(results, tables, strict=True):
                np.testing.assert_allclose(result, adasum_by_tree(table[:size]), rtol=1e-12)
        group.close()
