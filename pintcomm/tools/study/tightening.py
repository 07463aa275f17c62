"""Running points again with a tighter residual or tolerance, where that would set their error."""

from dataclasses import dataclass

from pintcomm.controller.convergence import Convergence
from pintcomm.settings.pint_table import PFASST
from pintcomm.tools.study.points import Point, Run, grouped, precision_of
from pintcomm.tools.study.runner import Runner
from pintcomm.tools.study.truth import Truth
from pintcomm.tools.variants import Subject, label_of, method_of

RESIDUAL, TOLERANCE = "method.residual", "pint.tolerance"
_TIGHTEST = {"double": 1e-14, "single": 1e-6}
_STRIDE = 100
_NOTICEABLE = 0.05
"""The share of an error that may be due to where the iterations stop."""
_SOLVER_KEYS = (
    *("parallel.", "pint.", "method.implicit", "method.explicit", "method.coarse"),
    *("method.predictor", "method.max_sweeps", "method.record_residuals"),
)
"""How the keys begin that say how the discrete equations are solved, and not what they are."""


def goals_of(case: Subject) -> dict[str, float]:
    """Give the values at which the run's iterations stop, by key."""
    goals, pint, residual = {}, case.pint, method_of(case).residual
    if pint.iterations is None and (pint.tolerance or pint.method != PFASST):
        goals[TOLERANCE] = Convergence.of(pint, precision_of(case)).tolerance
    if residual and (pint.has_slices or (pint.iterations is None and not goals)):
        goals[RESIDUAL] = residual
    elif residual and goals and pint.tolerance is None:  # ParaDiag's default follows the residual.
        goals[TOLERANCE] = min(goals[TOLERANCE], max(residual, 100 * precision_of(case)))
    return goals


def goals_may_set_error(point: Point, goals: dict[str, float]) -> bool:
    """Whether the error is within what the iterations could leave, at worst, over all steps."""
    bound = max(goals.values(), default=0.0) * point.summary.steps * point.run.scale
    return point.error is not None and point.error < bound


@dataclass
class Tightening:
    runner: Runner
    truth: Truth
    notes: list[str]

    def apply(self, points: list[Point]) -> None:
        """Collective. Points that differ only in their solver change together, to stay comparable.

        A study of nothing but solvers is about their cost at the given residual, and keeps it.
        """
        groups = grouped(points, _equations)
        if len(groups) == 1 and len({point.setting for point in points}) > 1:
            if any(x.finished and goals_may_set_error(x, _free_goals(x)) for x in points):
                self.notes.append(
                    f"{RESIDUAL} or {TOLERANCE} may set these errors. A study of layouts and "
                    "solvers alone keeps them as given."
                )
            return
        for group in groups:
            self._tighten([point for point in group if point.finished])
        for key in (RESIDUAL, TOLERANCE):
            pairs = [
                (before, after)
                for point in points
                if (before := goals_of(point.variant.case).get(key))
                and (after := goals_of(point.run.case)[key]) < before
            ]
            if pairs:
                befores, afters = zip(*pairs, strict=True)
                self.notes.append(
                    f"{key} = {max(befores):g} would have set the error of {len(pairs)} of the "
                    f"points, so it was tightened for them, to as little as {min(afters):g}."
                )

    def _tighten(self, group: list[Point]) -> None:
        """Tighten until no error can be due to it, and keep the loosest runs that did as well.

        One tighter run would prove nothing: it may happen to stop at the same iteration.
        """
        ladder = [[point.run for point in group]]
        while any(goals_may_set_error(point, _free_goals(point)) for point in group):
            goal = max(value for point in group for value in _free_goals(point).values()) / _STRIDE
            runs = [self._tighter_run(point, goal) for point in group]
            if not all(run.summary for run in runs):
                break
            ladder.append(runs)
            self._adopt(group, runs)
        for runs in ladder[:-1]:
            errors = list(map(self.truth.error_of, runs, group))
            if not any(map(_is_noticeable, group, errors)):
                for point in group:
                    point.tightest = point.run.case
                self._adopt(group, runs)
                return

    def _adopt(self, group: list[Point], runs: list[Run]) -> None:
        for point, run in zip(group, runs, strict=True):
            point.run = run
        self.truth.measure(group)

    def _tighter_run(self, point: Point, goal: float) -> Run:
        case = point.run.case
        goal = max(float(f"{goal:.3g}"), _TIGHTEST[case.method.precision])
        changes = {key: goal for key, value in _free_goals(point).items() if goal < value}
        if not changes:
            return point.run
        label = f"{point.label}, again with {label_of(changes)}"
        return self.runner.timed_run(case.replace(changes), point.device, label)


def _free_goals(point: Point) -> dict[str, float]:
    """Give the goals that can be tightened. One that is varied is what the user asks about."""
    case = point.run.case
    goals, tightest = goals_of(case), _TIGHTEST[case.method.precision]
    if case.time.tolerance or {RESIDUAL, TOLERANCE} & point.values_but(()).keys():
        return {}
    return {key: value for key, value in goals.items() if value > tightest}


def _equations(point: Point) -> tuple[float | None, str]:
    solver = [key for key in point.values if key.startswith(_SOLVER_KEYS)]
    return point.dt, label_of(point.values_but(solver))


def _is_noticeable(point: Point, error: float | None) -> bool:
    if error is None or point.error is None:
        return False
    round_off = 20 * precision_of(point.run.case) * point.run.scale
    return abs(point.error - error) > max(_NOTICEABLE * error, round_off)
