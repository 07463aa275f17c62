"""ParaDiag on cases: against closed forms, pySDC and the serial collocation run."""

import numpy as np
import pytest

import pintcomm
from pintcomm.errors import ConvergenceError, MethodError
from tests.support import walled_cases
from tests.support.cases import alone, bistable, case, decay, distance, forced, wave_train
from tests.support.ranks import on_ranks

TIGHT = {"method.residual": 1e-13}


def paradiag(chosen, batch, **pint):
    keys = {f"pint.{key}": value for key, value in {"method": "paradiag", **pint}.items()}
    return chosen.replace({**keys, "parallel.batch": batch})


def radau(z):
    """The stability function of three Radau nodes, which is the (2, 3) Padé approximant."""
    return (1 + 2 * z / 5 + z**2 / 20) / (1 - 3 * z / 5 + 3 * z**2 / 20 - z**3 / 60)


def oscillator(changes=None):
    return case({"implicit": "(-0.5 + 2j)*u"}, "1 + 0j*x", {"method.nodes": 3, **(changes or {})})


def flow(changes=None):
    """Coupled fields, with a constraint."""
    return pintcomm.Case(
        equations={"u": "0.05*lap(u) - grad(p) - advect(u, u) + 0.5*u.y*ex - 0.5*u.x*ey"},
        constraints={"p": "div(u)"},
        initial={"u": ["sin(y) + 0.3*cos(2*y)", "0.5*cos(x)"]},
        domain=pintcomm.Domain(shape=(12, 12), bounds=((0, 2 * np.pi),) * 2, dealias=True),
        time=pintcomm.Time(end=0.35, dt=0.05),
    ).replace(changes or {})


def largest_distance(a, b):
    assert list(a.t) == pytest.approx(list(b.t), abs=1e-14)
    return max(distance(a[name], b[name]) for name in b.fields)


@pytest.mark.filterwarnings("ignore:.*pint.iterations")
@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_each_iterate_is_the_serial_run_from_a_start_that_alpha_shifts(iterations):
    alpha, whole, end = 0.3, radau(0.1 * (-0.5 + 2j)) ** 10, 1
    for _ in range(iterations):  # end = whole * (1 + alpha * (end - its last value))
        end = whole * (1 - alpha * end) / (1 - alpha * whole)
    result = alone(paradiag(oscillator(), 10, alpha=alpha, iterations=iterations))
    assert distance(result["u", -1], end) < 1e-14
    assert result.summary.iterations == iterations


def test_linear_terms_are_not_iterated_where_the_split_is_open():
    wave = pintcomm.Case(
        equations={"u": "v - u", "v": "lap(u) - v"},
        initial={"u": "sin(x)", "v": "0"},
        domain=pintcomm.Domain(shape=(32,), bounds=((0, 2 * np.pi),)),
        time=pintcomm.Time(end=3.2, dt=0.1),
    )
    result = alone(paradiag(wave, 32))
    assert distance(result["u", -1], (radau(0.1 * (-1 + 1j)) ** 32).real * np.sin(result.x)) < 1e-14
    assert result.summary.iterations == 3


def test_by_default_a_linear_block_takes_three_iterations_and_a_short_step_its_own():
    result = alone(paradiag(oscillator({"time.end": 1.05}), 4))
    rate = -0.5 + 2j
    assert distance(result["u", -1], radau(0.1 * rate) ** 10 * radau(0.05 * rate)) < 1e-14
    assert list(result.blocks["step"]) == [4, 8, 10, 11]
    assert list(result.blocks["iterations"]) == [3] * 4
    assert result.summary.iterations == 12
    changes = result.blocks["changes"]
    assert (changes[:, 1] > 1e-10).all()
    assert (changes[:, 2] <= 1e-10).all()


@pytest.mark.filterwarnings("ignore:.*pint.iterations")
def test_the_iterates_are_those_of_pysdc():
    from pySDC.implementations.controller_classes.controller_ParaDiag_nonMPI import (
        controller_ParaDiag_nonMPI,
    )
    from pySDC.implementations.problem_classes.TestEquation_0D import test_equation_IMEX
    from pySDC.implementations.sweeper_classes.ParaDiagSweepers import QDiagonalizationIMEX

    implicit, explicit, iterations = -2 + 1j, -0.4 + 0.7j, 3
    description = {
        "problem_class": test_equation_IMEX,
        "problem_params": {
            "lambdas_implicit": np.array([implicit]),
            "lambdas_explicit": np.array([explicit]),
            "u0": 1,
        },
        "sweeper_class": QDiagonalizationIMEX,
        "sweeper_params": {"quad_type": "RADAU-RIGHT", "num_nodes": 3, "initial_guess": "spread"},
        "level_params": {"dt": 0.125, "restol": -1},
        "step_params": {"maxiter": iterations},
    }
    options = {"alpha": 0.01, "average_jacobian": False, "logger_level": 40}
    theirs = controller_ParaDiag_nonMPI(4, options, description)
    end, _ = theirs.run(theirs.MS[0].levels[0].prob.u_exact(0), 0, 1)
    split = {"implicit": f"{implicit}*u", "explicit": f"{explicit}*u"}
    chosen = case(split, "1 + 0j*x", {"method.nodes": 3, "time.dt": 0.125})
    ours = alone(paradiag(chosen, 4, alpha=0.01, iterations=iterations))["u", -1]
    assert distance(ours, end[0]) < 1e-14
    assert distance(ours, np.exp(implicit + explicit)) > 1e-5  # so it is not merely the limit


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (wave_train, {"time.dt": 0.03, "time.end": 0.4}),
        (forced, {"method.quadrature": "gauss"}),
        (decay, {"method.quadrature": "lobatto"}),
        (bistable, {"domain.boundary": ["neumann", "neumann"]}),
        (bistable, {"equations.u": "0.1*lap(u) - u**3 + 0.1*white_noise(3)"}),
        (flow, {}),
        (walled_cases.heat_wave, {}),
        (walled_cases.driven_potential, {}),
        (walled_cases.vortices, {"time.dt": 0.05, "time.end": 0.35}),
    ],
)
def test_it_ends_at_the_serial_run_also_between_steps(make, changes):
    chosen = make({"output.every": 0.17, **changes})
    result = alone(paradiag(chosen, 5, tolerance=1e-12))
    assert largest_distance(result, alone(chosen.replace(TIGHT))) < 2e-11


def test_each_member_of_an_ensemble_between_walls_is_its_own_run():
    walls = {"low": "dx(T) - a*T = pi", "high": 0}
    chosen = walled_cases.rod(0, {"time.end": 0.5}).replace({"parameters.a": 1, "walls.T": walls})
    result = alone(paradiag(chosen.replace({"parameters": {}, "ensemble.a": [1, 3]}), 4))
    own = alone(chosen.replace({"parameters.a": 3, **TIGHT}))
    assert distance(result["T"][:, 1], own["T"]) < 1e-11
    assert result.summary.iterations == 3


def test_adaptive_steps_meet_their_tolerance():
    result = alone(paradiag(forced({"time.tolerance": 1e-6, "time.dt": 0.3}), 4))
    assert result.summary.rejected > 0
    assert result.summary.error < 1e-6


def test_single_precision_has_defaults_of_its_own():
    result = alone(paradiag(forced({"method.precision": "single"}), 10))
    assert result["u"].dtype == np.float32
    assert result.summary.error < 2e-6


def test_a_run_resumes_on_another_batch(tmp_path):
    chosen, path = paradiag(bistable({"output.every": 0.2}), 3), tmp_path / "run.h5"
    alone(chosen.replace({"time.end": 0.4}), out=path)
    resumed = alone(chosen.replace({"parallel.batch": 2}), out=path, resume=True)
    assert list(resumed.blocks["step"]) == [3, 4, 6, 7]
    assert largest_distance(resumed, alone(bistable({"output.every": 0.2, **TIGHT}))) < 1e-10


def test_too_few_fixed_iterations_are_warned_of():
    with pytest.warns(UserWarning, match="pint.iterations = 2"):
        alone(paradiag(bistable(), 7, iterations=2))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"method": {"integrator": "rk222"}}, 'method.integrator to "sdc"'),
        ({"method.sweeper": "exponential"}, 'method.sweeper to "imex"'),
        ({"method.sweeps": 3}, "makes no sweeps"),
        ({"pint.iterations": 0}, "at least 1"),
        ({"pint.alpha": 1e-17}, "magnify the round-off"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(changes, words):
    with pytest.raises(MethodError, match=words):
        alone(paradiag(decay(), 2).replace(changes))


def same_iterates(world, chosen, batch, space=1, device="cpu"):
    """These ranks make the iterates of one CPU rank with the whole block, ragged ones too."""
    one = alone(paradiag(chosen, batch * world.size // space, alpha=0.01))
    shared = paradiag(chosen, batch, alpha=0.01).replace({"parallel.space": space})
    result = pintcomm.run(shared, device=device, comm=world)
    assert list(result.blocks["iterations"]) == list(one.blocks["iterations"])
    assert np.allclose(result.blocks["changes"], one.blocks["changes"], 1e-6, 1e-12, True)
    for name in one.fields:
        parts = world.allgather(result[name])[:space]
        shared_axis = int(np.argmax(np.not_equal(parts[0].shape, one[name].shape)))
        assert distance(np.concatenate(parts, shared_axis), one[name]) < 1e-12
    return result


@on_ranks(3)
def test_time_ranks_make_the_iterates_of_a_batch(world):
    same_iterates(world, bistable({"output.every": 0.25}), 1)
    same_iterates(world, bistable({"domain.boundary": "neumann"}), 2)
    same_iterates(world, walled_cases.heat_wave(), 2)


@on_ranks(4)
def test_space_ranks_do_too(world):
    same_iterates(world, bistable(shape=(16, 16)), 2, space=2)
    same_iterates(world, walled_cases.convection({"time.end": 0.375}), 1, space=2)


@on_ranks(3)
def test_failure_is_the_same_error_on_every_rank(world):
    def message(chosen):
        with pytest.raises(ConvergenceError) as raised:
            pintcomm.run(chosen, device="cpu", comm=world)
        assert len(set(world.allgather(str(raised.value)))) == 1
        return str(raised.value)

    blowing_up = message(paradiag(case("lap(u) + u**2", "3 + 0*x"), 3))
    assert "steps 1 to 9" in blowing_up
    assert "diverged" in blowing_up
    assert "parallel.batch" in blowing_up
    assert "pint.max_iterations = 2" in message(paradiag(bistable(), 1, max_iterations=2))


@on_ranks(2, gpu=True, limit=150)
def test_gpu_ranks_make_the_iterates_of_a_cpu(world):
    result = same_iterates(world, bistable({"output.every": 0.25}), 3, device="gpu")
    assert result.summary.bytes["nccl"] > 0 == result.summary.bytes["staged"]
    same_iterates(world, walled_cases.heat_wave(), 3, device="gpu")
