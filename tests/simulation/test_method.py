import warnings

import pytest

import pintcomm
from pintcomm.controller.ranks import Layout
from pintcomm.simulation.methods import with_defaults
from pintcomm.simulation.recipes.sdc import make_schemes
from tests.support.cases import alone, case, decay


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method.implicit": "MIN-SR-SS"}, "not a preconditioner. Did you mean 'MIN-SR-S'"),
        ({"method.explicit": "LU"}, "method.explicit = 'LU' is implicit"),
        (
            {"method.sweeper": "exponential", "method.implicit": "IE"},
            "no meaning for the exponential",
        ),
        ({"method.sweeper": "exponential", "method.explicit": "SOE"}, "no exponential form"),
        ({"method.sweeper": "implicit"}, "problems written in Python"),
        ({"method.predictor": "coarse"}, "needs a level"),
        ({"time.tolerance": 1e-9, "method.precision": "single"}, "below the round-off of single"),
        ({"domain.shape": [10**6] * 2, "domain.bounds": [[0, 1]] * 2}, r"needs about [\d,]+ GiB"),
    ],
)
def test_a_method_with_no_meaning_is_refused_by_name(changes, message):
    with pytest.raises(pintcomm.InputError, match=message):
        alone(decay(changes))


def test_the_exponential_sweeper_refuses_coupled_fields():
    coupled = {"equations.u": {"implicit": "v"}, "equations.v": "lap(u)", "initial.v": "0"}
    with pytest.raises(pintcomm.InputError, match=r"equations\.u\.implicit couples in v"):
        alone(decay({**coupled, "method.sweeper": "exponential"}))


def test_fixed_sweeps_warn_exactly_where_a_decaying_mode_grows():
    def size_at_end(implicit):
        changes = {"method.sweeps": 4, "method.implicit": implicit, "time.dt": 1}
        return abs(alone(case("100*lap(u)", "cos(7*x)", changes))["u", -1]).max()

    with pytest.warns(UserWarning, match="amplifies a mode that should not grow"):
        assert size_at_end("MIN-SR-NS") > 1
    with warnings.catch_warnings(action="error"):
        assert size_at_end("LU") < 1


def offered(changes, layout=(1, 1, 1)):
    with pytest.raises(pintcomm.InputError, match="Choose from") as caught:
        make_schemes(with_defaults(decay(changes).method, Layout(*layout)), Layout(*layout))
    return str(caught.value).split("Choose from: ")[1].rstrip(".").split(", ")


def test_only_choices_that_are_valid_there_are_offered():
    assert offered({"method.sweeper": "zzz"}) == ["imex", "exponential"]
    assert offered({"method.quadrature": "zzz", "method.nodes": 1}) == ["radau-right", "gauss"]
    assert offered({"method.explicit": "zzz"}, (1, 3, 1)) == ["PIC", "PICARD"]
    exponential = {"method.sweeper": "exponential", "method.explicit": "LU"}
    assert offered(exponential) == ["EE", "FE", "PIC", "PICARD"]
    across_nodes = offered({"method.implicit": "zzz"}, (1, 3, 1))
    assert {"MIN-SR-S", "LU"} <= set(across_nodes)
    for name in across_nodes:
        make_schemes(pintcomm.Method(implicit=name), Layout(1, 3, 1))
