"""Observed orders, agreement between devices and speed-ups, and which of them are missed."""

import math
from collections.abc import Callable
from functools import partial

from pintcomm.comm.protocol import Comm
from pintcomm.simulation.methods import expected_order
from pintcomm.tools.study.distance import distance
from pintcomm.tools.study.points import Point, grouped, precision_of
from pintcomm.tools.study.speed import time_ratio
from pintcomm.tools.study.tightening import goals_may_set_error, goals_of

ORDER_SLACK = 0.5
AGREEMENT = {"double": 1e-12, "single": 1e-4}


def judge_orders(
    series: list[Point], grid_error: Callable[[Point, list[Point]], float]
) -> list[str]:
    """Fill in the orders of a series whose steps descend. Gives what is missed.

    The order that counts is the last one, which is the nearest to the limit of small steps.
    """
    expected = _order_to_expect(series)
    measured = [point for point in series if point.error is not None]
    earlier = None
    for point in measured:
        point.floor = _certain_floor(point)
        if earlier and not point.floor and (order := _order(earlier, point)) is not None:
            if abs(order - expected) > ORDER_SLACK:
                point.floor = _possible_floor(point, partial(grid_error, point, measured))
            point.order = None if point.floor else order
        earlier = earlier if point.floor else point
    if not any(point.finished for point in series):
        return [f"{series[0].series}: no run reached the end."]
    if len(series) == 1:
        return []
    for point in series:
        point.expected_order = expected
    orders = [point.order for point in series if point.order is not None]
    if not orders:
        return [f"{series[0].series}: no order, since fewer than two errors lie above the floor."]
    if orders[-1] < expected - ORDER_SLACK:
        rising = len(orders) > 1 and orders[-1] > orders[-2]
        advice = " It is still rising: add smaller steps." if rising else ""
        if series[0].run.case.pint.iterations is not None:
            advice += " That is the converged order, which pint.iterations may be too few to reach."
        return [f"{series[0].series}: order {orders[-1]:.2f}, but {expected} is expected.{advice}"]
    return []


def _order_to_expect(series: list[Point]) -> int:
    """The method's order, or with moving walls at most its stage order plus one.

    The stage order is the number of nodes for converged SDC, and else 1.
    """
    method = series[0].run.case.method
    if not any(point.run.walls_move for point in series):
        return expected_order(method)
    is_converged = method.kind.iterates and method.sweeps is None
    return min(expected_order(method), 1 + (method.nodes if is_converged else 1))


def _order(coarse: Point, fine: Point) -> float | None:
    time = fine.run.case.time
    steps = [min(point.dt or math.inf, time.end - time.start) for point in (coarse, fine)]
    if steps[0] == steps[1] or not coarse.error or not fine.error:
        return None
    return math.log(coarse.error / fine.error) / math.log(steps[0] / steps[1])


def _certain_floor(point: Point) -> str:
    assert point.error is not None
    if point.error <= 20 * precision_of(point.run.case) * point.run.scale:
        return "round-off"
    return "reference" if point.error <= point.unresolved_below else ""


def _possible_floor(point: Point, grid_error: Callable[[], float]) -> str:
    """These bounds are pessimistic, so they are asked only to explain an order that is off."""
    assert point.error is not None
    case, accumulated = point.run.case, point.summary.steps * point.run.scale
    if point.error <= 10 * precision_of(case) * accumulated:
        return "round-off"
    if goals_may_set_error(point, goals_of(point.tightest or case)):
        return "residual"
    return "grid" if point.error <= 4 * grid_error() else ""


def judge_devices(points: list[Point], world: Comm) -> list[str]:
    """Collective: compare each GPU run with its CPU run. Gives what is missed."""
    missed = []
    for pair in grouped(points, lambda point: point.setting):
        if len(pair) < 2:
            continue
        cpu, gpu = sorted(pair, key=lambda point: point.device)
        if cpu.finished != gpu.finished:
            missed.append(f"{(gpu if cpu.finished else cpu).label}: only this device diverged.")
        elif cpu.finished:
            gpu.difference = distance(gpu.run, cpu.run, world, relative=True)
            gpu.speedup = time_ratio(cpu, gpu)
            if not gpu.difference <= (allowed := allowed_difference(gpu)):
                missed.append(
                    f"{gpu.label}: differs from the CPU by {gpu.difference:.1e}, "
                    f"but {allowed:.1e} is allowed."
                )
    return missed


def allowed_difference(point: Point) -> float:
    """Round-off; or, where it may tip a decision to sweep again or to reject, the tolerance."""
    case = point.run.case
    per_step = max([case.time.tolerance or 0.0, *goals_of(case).values()])
    return max(AGREEMENT[case.method.precision], per_step * point.summary.steps)
