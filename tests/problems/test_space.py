"""A user's own code across space: `solve(..., space_comm=)`."""

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp

import pintcomm
from pintcomm import InputError, Method, Output, Parallel, Pint, Problem, Time
from tests.support.comms import UNMEASURED
from tests.support.launch import run_python
from tests.support.modes import long
from tests.support.ranks import on_ranks

N = 11
X = np.arange(1, N + 1) / (N + 1)
MATRIX = 2.0 * sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (N, N)).tocsr()
START = np.sin(np.pi * X) * (1 + 3 * X**2)
TIME = Time(end=0.2, dt=0.05)


def reaction(t, u):
    return np.cos(t) * u - u**3


def stencil(space, cuts):
    """The rows that this rank holds, and their diffusion, with halos through plain mpi4py."""
    rows = slice(*[0, *cuts, N][space.rank : space.rank + 2])

    def diffusion(t, u):
        edges = space.allgather(u[[0, -1]] if len(u) else ())
        before = [0.0, *(edge[1] for edge in edges[: space.rank] if len(edge))][-1]
        after = [*(edge[0] for edge in edges[space.rank + 1 :] if len(edge)), 0.0][0]
        padded = np.concatenate([[before], u, [after]])
        return 2.0 * (padded[:-2] - 2 * u + padded[2:])

    return rows, diffusion


def truth(end=TIME.end):
    found = solve_ivp(
        lambda t, u: MATRIX @ u + reaction(t, u), (0, end), START, "DOP853", rtol=1e-12, atol=1e-13
    )
    return found.y[:, -1]


def alone(world, method, time=TIME, **more):
    from mpi4py import MPI

    return pintcomm.solve(
        Problem(reaction, MATRIX), START, time, method, comm=MPI.COMM_SELF, **more
    )


@on_ranks(2)
@pytest.mark.parametrize(
    "method",
    [
        Method(nodes=2, residual=1e-6),
        long(Method(sweeper="implicit", sweeps=2)),
        Method(sweeper="explicit"),
        Method(integrator="rk222"),
        long(Method(integrator="ark324")),
    ],
    ids=lambda method: f"{method.integrator}-{method.sweeper}",
)
def test_unequal_parts_give_one_ranks_steps(world, method):
    rows, diffusion = stencil(world, [2])
    problem = Problem(reaction, diffusion)
    result = pintcomm.solve(problem, START[rows], TIME, method, comm=world, space_comm=world)
    expected = alone(world, method)
    assert result["u", -1] == pytest.approx(expected["u", -1][rows], abs=1e-8)
    assert result.summary.layout["space"] == 2
    assert result.summary.sweeps == expected.summary.sweeps


@on_ranks(2)
@pytest.mark.parametrize("cut", [0, long(1), long(N)])
def test_all_parts_take_the_same_adaptive_steps_even_if_empty(world, cut):
    rows, diffusion = stencil(world, [cut])
    time, seen = Time(end=0.2, tolerance=1e-5), []
    result = pintcomm.solve(
        Problem(reaction, diffusion, jacobian=lambda t, u: MATRIX[rows, rows]),
        START[rows],
        time,
        comm=world,
        space_comm=world,
        callback=lambda step: seen.append((step.t, len(step["u"]))),
    )
    assert result["u", -1] == pytest.approx(truth()[rows], abs=3e-5)
    assert {size for _, size in seen} == {len(X[rows])}
    first, second = world.allgather([t for t, _ in seen])
    assert first == second


@on_ranks(2)
@pytest.mark.parametrize(
    "pint",
    [Pint(), Pint("parareal", ratio=2), Pint("mgrit", ratio=[2]), Pint("paradiag")],
    ids=lambda pint: pint.method,
)
def test_parts_work_with_a_batch_of_each_method(world, pint):
    from mpi4py import MPI

    rows, diffusion = stencil(world, [3])
    problem = Problem(lambda t, u: reaction(t, u) + diffusion(t, u), -np.eye(len(X[rows])))
    whole = Problem(lambda t, u: reaction(t, u) + MATRIX @ u, -np.eye(N))
    both = {"time": TIME, "pint": pint, "parallel": Parallel(batch=2)}
    result = pintcomm.solve(problem, START[rows], comm=world, space_comm=world, **both)
    expected = pintcomm.solve(whole, START, comm=MPI.COMM_SELF, **both)
    assert result["u", -1] == pytest.approx(expected["u", -1][rows], abs=1e-12)
    assert result.summary.iterations == expected.summary.iterations > 0


@on_ranks(4)
@pytest.mark.parametrize(("nodes", "is_interleaved"), [(1, False), (2, True)])
def test_the_other_ranks_work_across_time_or_nodes(world, nodes, is_interleaved):
    space = world.Split(world.rank % 2 if is_interleaved else world.rank // 2, -world.rank)
    rows, diffusion = stencil(space, [7])
    result = pintcomm.solve(
        Problem(lambda t, u: reaction(t, u) + diffusion(t, u)),
        START[rows],
        TIME,
        Method(nodes=4, residual=1e-10),
        parallel=Parallel(nodes=nodes),
        comm=world,
        space_comm=space,
    )
    space.Free()
    assert result["u", -1] == pytest.approx(truth()[rows], abs=1e-6)
    layout = result.summary.layout
    assert (layout["time"], layout["nodes"], layout["space"]) == (2 // nodes, nodes, 2)


@on_ranks(2)
@pytest.mark.parametrize("name", ["explicit", "implicit", "callback"])
@pytest.mark.parametrize("at", [long(1), 3])
def test_what_one_part_raises_is_raised_on_all(world, name, at):
    rows, diffusion = stencil(world, [4])
    parts, calls = {"explicit": reaction, "implicit": diffusion, "callback": lambda step: None}, []
    function = parts[name]

    def failing(*arguments):
        value = function(*arguments)
        calls.append(value)
        if world.rank == 1 and len(calls) == at * (1 if name == "callback" else at**2):
            raise KeyError("mine")
        return value

    parts[name] = failing
    callback = parts.pop("callback")
    with pytest.raises(KeyError, match="mine"):
        pintcomm.solve(
            Problem(**parts), START[rows], TIME, comm=world, space_comm=world, callback=callback
        )


@on_ranks(4)
def test_an_error_before_the_exchange_leaves_no_rank_waiting_in_it(world):
    space = world.Split(world.rank // 2)
    rows, diffusion = stencil(space, [4])

    def failing(t, u):
        if world.rank == 1 and 0.03 < t < 0.04:
            raise KeyError("mine")
        return diffusion(t, u)

    with pytest.raises(KeyError, match="mine"):
        pintcomm.solve(Problem(failing), START[rows], TIME, comm=world, space_comm=space)
    space.Free()


NEVER_EXCHANGES = """
from mpi4py import MPI
import pintcomm
from pintcomm.problems import space_ranks
space_ranks._FIRST_CALL_SECONDS = space_ranks._LEAST_PATIENCE_SECONDS = 0.1
world = MPI.COMM_WORLD
def rate(t, u):
    assert world.rank == 0, "mine"
    return sum(world.allgather(u))
pintcomm.solve(pintcomm.Problem(rate), [1.0], pintcomm.Time(end=1, dt=1), space_comm=world)
"""


def test_a_rank_that_can_never_release_the_others_ends_the_job():
    finished = run_python("-c", NEVER_EXCHANGES, ranks=2, env=UNMEASURED, limit=60)
    assert finished.returncode != 0
    assert "went on waiting for it" in finished.stderr
    assert "AssertionError: mine" in finished.stderr


@on_ranks(2, gpu=True, job={"env": {"PINTCOMM_TRANSPORT": "nccl"}})
def test_newton_and_gmres_across_gpus(world):
    import cupy

    def implicit(t, u):
        return -u - sum(world.allgather(float(u.sum())))

    u0, time = cupy.ones(1 + world.rank), Time(end=0.1, dt=0.1)
    ranks = {"comm": world, "space_comm": world}
    result = pintcomm.solve(Problem(None, implicit), u0, time, Method(integrator="euler"), **ranks)
    assert result["u", -1] == pytest.approx(1 / 1.4, rel=1e-9)


@on_ranks(2)
def test_a_wrong_space_comm_is_named_on_all_ranks(world):
    from mpi4py import MPI

    for arguments, message in [
        ({"space_comm": "world"}, "must be an MPI intracommunicator"),
        ({"space_comm": MPI.COMM_NULL if world.rank else world}, "null or freed"),
        ({"space_comm": None if world.rank else world}, "2 ranks on rank 0 and 1 on rank 1"),
        ({"comm": MPI.COMM_SELF}, "ranks that comm lacks"),
        ({"parallel": Parallel(space=3)}, "parallel.space = 3"),
        ({"parallel": Parallel(time=2)}, "does not fit"),
        ({"u0": []}, "not empty"),
        ({"u0": [np.nan if world.rank else 1.0]}, "finite"),
        ({"u0": [1j if world.rank else 1.0]}, "type of u0"),
        ({"problem": Problem(implicit=MATRIX), "u0": np.ones(5 + world.rank)}, "this rank's part"),
        ({"problem": Problem(lambda t, u: u[: 1 + world.rank])}, "returned shape"),
    ]:
        usual = {"problem": Problem(reaction), "u0": [1.0, 2.0], "comm": world, "space_comm": world}
        with pytest.raises(InputError, match=message):
            pintcomm.solve(time=TIME, **{**usual, **arguments})


@on_ranks(2)
@pytest.mark.parametrize("cut", [0, long(3)])
def test_a_file_joins_the_parts_and_resumes_on_another_split(world, cut, tmp_path):
    path, method = tmp_path / "parts.h5", Method(integrator="ark548")

    def solve(cut, end, **more):
        rows, diffusion = stencil(world, [cut])
        problem = Problem(lambda t, u: reaction(t, u) + diffusion(t, u))
        time, ranks = Time(end=end, dt=0.05), {"comm": world, "space_comm": world}
        return pintcomm.solve(
            problem, START[rows], time, method, output=Output(every=0.1), out=path, **ranks, **more
        )

    solve(cut, 0.1)
    result = solve(8, 0.2, resume=True)
    assert list(result.t) == pytest.approx([0, 0.1, 0.2])
    assert result["u"][1:] == pytest.approx(np.array([truth(0.1), truth(0.2)]), abs=3e-5)


@on_ranks(2, gpu=True, job={"env": {"PINTCOMM_TRANSPORT": "nccl"}})
def test_gpu_parts_resume_on_another_split(world, tmp_path):
    import cupy

    with pintcomm.NCCLComm(world) as space:

        def rate(t, u):
            total = u.sum(keepdims=True)
            space.Allreduce(total.copy(), total)
            return -u - total / N

        def solve(cut, end, **more):
            u0 = cupy.asarray(np.split(START, [cut])[world.rank])
            time, ranks = Time(end=end, dt=0.05), {"comm": world, "space_comm": space}
            kept = {"output": Output(every=0.1), "out": tmp_path / "parts.h5"}
            return pintcomm.solve(Problem(rate), u0, time, **ranks, **kept, **more)

        solve(3, 0.1)
        result = solve(8, 0.2, resume=True)
    decay = np.exp(-np.array([[0], [0.1], [0.2]]))
    expected = (START - START.mean()) * decay + START.mean() * decay**2
    assert result["u"][:] == pytest.approx(expected, abs=1e-8)


@on_ranks(2)
def test_parts_that_cannot_be_joined_are_refused_only_for_a_file(world, tmp_path):
    u0, ranks = np.ones((2, 2 + world.rank)), {"comm": world, "space_comm": world}
    result = pintcomm.solve(Problem(lambda t, u: -u), u0, TIME, **ranks)
    assert result["u", -1] == pytest.approx(np.exp(-0.2) * u0)
    with pytest.raises(InputError, match="first axis"):
        pintcomm.solve(Problem(lambda t, u: -u), u0, TIME, out=tmp_path / "no.h5", **ranks)
    with pytest.raises(InputError, match="first axis"):
        result.save(tmp_path / "no.h5")
    assert not list(tmp_path.iterdir())
