import numpy as np
import pytest
from numpy.polynomial import Polynomial

from sweepers.collocation import make_rule
from sweepers.preconditioners import (
    Scheme,
    UnusablePreconditioner,
    explicit_matrix,
    implicit_matrices,
)
from sweepers.stability import amplification

RULES = [(n, kind) for kind in ("radau-right", "lobatto", "gauss") for n in (2, 3, 6)]


@pytest.mark.parametrize(("nodes", "quadrature"), RULES)
def test_the_weights_are_exact_up_to_the_order_and_no_further(nodes, quadrature):
    rule = make_rule(nodes, quadrature)
    errors = [abs(rule.weights @ rule.points**k - 1 / (k + 1)) for k in range(rule.order + 1)]
    assert max(errors[:-1]) < 1e-14 < 1e-8 < errors[-1]


@pytest.mark.parametrize(("nodes", "quadrature"), RULES)
def test_dense_output_and_estimate_recover_a_polynomial(nodes, quadrature):
    rule = make_rule(nodes, quadrature)
    p = Polynomial(np.random.default_rng(nodes).normal(size=nodes + 1))

    def combined(values, slope):
        return values @ p(rule.points) + slope * p.deriv()(0)

    for theta in (0, 0.3, 1):
        assert combined(*rule.dense_weights(theta)) == pytest.approx(p(theta), abs=1e-12)
    assert combined(*rule.error_weights) == pytest.approx(p.coef[-1] * 2 ** (1 - 2 * nodes))


def test_min_sr_s_has_its_published_values():
    [matrix] = implicit_matrices(make_rule(4, "radau-right"), "MIN-SR-S")
    published = [0.05363588, 0.18297728, 0.31493338, 0.38516736]
    np.testing.assert_allclose(np.diag(matrix)[1:], published, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "nodes", "quadrature", "name", "reason"),
    [
        (implicit_matrices, 16, "radau-right", "MIN-SR-S", "accurately"),
        (implicit_matrices, 3, "lobatto", "LDU", "does not exist"),
        (implicit_matrices, 3, "lobatto", "VDHS", "does not exist"),
        (implicit_matrices, 3, "gauss", "EXACT", "not lower triangular"),
        (explicit_matrix, 3, "gauss", "LU", "is implicit"),
    ],
)
def test_an_unusable_preconditioner_is_refused(make, nodes, quadrature, name, reason):
    with pytest.raises(UnusablePreconditioner, match=reason):
        make(make_rule(nodes, quadrature), name)


def test_many_sweeps_amplify_as_the_pade_approximant():
    rule = make_rule(3, "radau-right")
    scheme = Scheme(rule, implicit_matrices(rule, "LU"), explicit_matrix(rule, "PIC"))
    z = np.array([-0.1, -30, 2j, -1 + 1j])
    pade = (1 + 2 * z / 5 + z**2 / 20) / (1 - 3 * z / 5 + 3 * z**2 / 20 - z**3 / 60)
    np.testing.assert_allclose(amplification(scheme, 60, z), pade, rtol=1e-12)
