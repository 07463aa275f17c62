"""A user's preconditioner matrices, equidistant nodes, and the residuals of fixed sweeps."""

import shutil

import h5py
import numpy as np
import pytest
from numpy.polynomial import Polynomial

import pintcomm
from pintcomm import InputError, Method, Problem, Time
from pintcomm.cli.options import load_case
from pintcomm.comm.protocol import Alone
from sweepers.collocation import make_rule
from sweepers.preconditioners import implicit_matrices
from tests.support.cases import alone, bistable, decay, distance, wave_train
from tests.support.launch import ROOT
from tests.support.walled_cases import heat_wave

THIRDS = np.full((3, 3), 1 / 3)
NODES = {"radau-right": [1 / 3, 2 / 3, 1], "lobatto": [0, 0.5, 1], "gauss": [0.25, 0.5, 0.75]}


def integrals(nodes, ends):
    """Of each node's Lagrange polynomial, from 0 to each end."""
    basis = [Polynomial.fit(nodes, unit, len(nodes) - 1).convert() for unit in np.eye(len(nodes))]
    return np.array([[p.integ()(end) for p in basis] for end in ends])


def swept_by_hand(nodes, implicit, explicit, stiff, rest):
    """One step of u' = (stiff + rest) u from 1, with dt = 1. Gives its end and its defects."""
    Q, u, defects = integrals(nodes, nodes), np.ones(len(nodes)), []
    for matrix in implicit:
        low_order = stiff * matrix + rest * explicit
        u = np.linalg.solve(np.eye(len(u)) - low_order, 1 + ((stiff + rest) * Q - low_order) @ u)
        defects.append(abs(1 + (stiff + rest) * Q @ u - u).max())
    end = u[-1] if nodes[-1] == 1 else 1 + (stiff + rest) * integrals(nodes, [1])[0] @ u
    return end, defects


@pytest.mark.parametrize("quadrature", NODES)
@pytest.mark.parametrize("model", ["case", "problem"])
def test_random_matrices_on_equidistant_nodes_sweep_as_the_formula_says(quadrature, model):
    random = np.random.default_rng(len(quadrature))
    first, later = np.tril(random.uniform(0.1, 0.4, (2, 3, 3)))
    explicit = np.tril(random.uniform(0.1, 0.4, (3, 3)), -1)
    keys = {"quadrature": quadrature, "node_type": "equidistant", "sweeps": 3}
    keys |= {"implicit": [first, later], "explicit": explicit, "record_residuals": True}
    end, defects = swept_by_hand(NODES[quadrature], [first, later, later], explicit, -0.1, -0.3)
    if model == "problem":
        problem = Problem(implicit=-0.5 * np.eye(1), explicit=lambda t, u: -1.5 * u)
        result = pintcomm.solve(problem, np.ones(1), Time(0.2, 0.2), Method(**keys), comm=Alone())
    else:
        split = {"implicit": "0.5*lap(u)", "explicit": "-1.5*u"}
        changes = {"method": keys, "time.end": 0.2, "time.dt": 0.2, "equations.u": split}
        result = alone(decay(changes))
    assert distance(result["u"][-1], end * result["u"][0]) < 1e-14
    [residuals] = result.steps["residuals"]
    # They are relative to the solution's size, which falls from 1 to 2/3.
    assert (residuals > 0.999 * np.array(defects)).all()
    assert (residuals < 1.6 * np.array(defects)).all()


@pytest.mark.parametrize(
    ("quadrature", "order"), [("radau-right", 3), ("lobatto", 4), ("gauss", 4)]
)
@pytest.mark.parametrize("sweeper", ["imex", "exponential"])
def test_equidistant_nodes_have_their_order(quadrature, order, sweeper):
    keys = {"node_type": "EQUID", "quadrature": quadrature, "residual": 1e-13, "sweeper": sweeper}
    runs = [
        alone(wave_train({"method": keys, "time.dt": dt, "time.end": 0.2})) for dt in (0.1, 0.05)
    ]
    assert abs(np.log2(runs[0].summary.error / runs[1].summary.error) - order) < 0.2


@pytest.mark.parametrize(
    ("quadrature", "nodes"), [("radau-right", 4), ("gauss", 5), ("lobatto", 9)]
)
def test_lu_on_many_equidistant_nodes_ends_the_stiff_limit_in_as_many_sweeps(quadrature, nodes):
    rule = make_rule(nodes, quadrature, "equidistant")
    [matrix] = implicit_matrices(rule, "LU")
    iteration = np.eye(len(matrix) - 1) - np.linalg.solve(matrix[1:, 1:], rule.Q[1:, 1:])
    assert abs(np.tril(iteration)).max() < 1e-12


def test_matrices_serve_walls_as_their_names_do():
    common = {"node_type": "equidistant", "sweeps": 2}
    named = {"implicit": "IE", "explicit": "EE"}
    typed = {"implicit": np.tril(THIRDS), "explicit": np.tril(THIRDS, -1)}
    ends = [
        alone(heat_wave({"method": common | keys, "time.end": 0.25}))
        for keys in (named, typed | {"record_residuals": True})
    ]
    [name] = ends[0].case.equations
    assert distance(ends[0][name], ends[1][name]) < 1e-13
    assert ends[1].steps["residuals"].shape == (2, 2)
    with pytest.raises(InputError, match=r"the matrix of method\.implicit cannot serve a Cheb"):
        alone(heat_wave({"method.implicit": [0.2, 0, 0.3]}))


def test_recorded_residuals_are_those_of_sweeping_to_a_residual():
    fixed = {"method.sweeps": 3, "time.end": 0.2}
    plain, recorded = (alone(bistable(fixed | {"method.record_residuals": x})) for x in (0, 1))
    assert distance(plain["u"], recorded["u"]) < 1e-14
    assert np.isnan(plain.steps["residuals"]).all()
    converged = alone(bistable({"time.end": 0.1})).steps["residuals"]
    np.testing.assert_allclose(recorded.steps["residuals"][0], converged[0, :3], rtol=0.05)


@pytest.mark.parametrize(
    "text", ["[[1/4, 0], [0, 1/2]]", "[[0.25], [0, 0.5]]", "[0.25, 1/2]", "[[[1/4], [0, 1/2]]]"]
)
def test_each_way_to_type_a_matrix(text):
    case = load_case("wave", ["method.nodes=2", f"method.implicit={text}"])
    assert case.method.implicit == ((0.25, 0), (0, 0.5))
    assert pintcomm.Case.from_dict(case.to_dict()) == case


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"implicit": np.eye(2)}, "a row for each of method.nodes = 3, but has 2"),
        ({"implicit": THIRDS}, "must be lower triangular.* row 1"),
        ({"explicit": np.eye(3)}, "must be strictly lower triangular"),
        ({"implicit": [[1], [1], [1]]}, "row 2 must list 3 numbers"),
        ({"implicit": [1, np.nan, 1]}, "row 2 must be finite"),
        ({"implicit": [1, 1j, 1]}, "must be a real number"),
        ({"implicit": 0.5}, "must name a preconditioner"),
        ({"implicit": [np.eye(3), 1]}, "one matrix for each sweep"),
        ({"implicit": [np.eye(3)] * 17}, "the most is 16"),
        ({"explicit": np.zeros((2, 3, 3))}, "one matrix for all sweeps"),
        ({"implicit": np.eye(3), "coarse_nodes": [2]}, "is for 3 nodes, but a level"),
        ({"implicit": np.eye(3), "sweeper": "exponential"}, "matrix of .* has no meaning"),
        ({"explicit": np.tril(THIRDS, -1), "sweeper": "exponential"}, "no exponential form"),
        ({"implicit": "VDHS", "nodes": 4, "node_type": "equid"}, "for 4 equidistant radau-right"),
        ({"quadrature": "equidistant"}, "Set method.node_type"),
        ({"node_type": "even"}, "method.node_type cannot be"),
        ({"record_residuals": "often"}, "true or false"),
    ],
)
def test_what_cannot_be_swept_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        alone(decay({"method": keys}))


def test_a_stored_result_resumes_with_its_matrices_and_nodes(tmp_path, no_picture):
    """Never write the sample anew: it stands for the files that users have."""
    path = shutil.copy(ROOT / "tests/output/data/version3/own_scheme.h5", tmp_path)
    stored = pintcomm.load(path).case
    with pytest.warns(UserWarning, match="keeps its method"):
        resumed = alone(stored.replace({"method": {}, "time.end": 0.4}), out=path, resume=True)
    implicit = [np.diag([0.1, 0.2, 0.3])] * 2
    factor, _ = swept_by_hand(NODES["radau-right"], implicit, 0 * THIRDS, -0.05, -0.15)
    assert distance(resumed["u"][-1], factor**4 * resumed["u"][0]) < 1e-14
    assert resumed.steps["residuals"].shape == (4, 2)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 3
