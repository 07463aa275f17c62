"""Speed-ups: over a setting's own smallest layout, and over the best serial run as accurate."""

from pintcomm.tools.study.points import Point, by_layout, grouped, problem_of, workers

ERROR_SLACK = 1.1
"""A serial run counts as just as accurate up to this multiple of a point's error."""


def time_ratio(baseline: Point | None, point: Point) -> float | None:
    if baseline is None or not point.summary.seconds:
        return None
    return baseline.summary.seconds / point.summary.seconds


def compare_layouts(points: list[Point]) -> None:
    for group in by_layout(points):
        smallest = min(group, key=workers)
        for point in group:
            if _job(point) == _job(smallest):
                point.parallel_speedup = time_ratio(smallest, point)


def compare_with_serial(points: list[Point], notes: list[str]) -> None:
    """Give each point the fastest serial run that solves its problem as well, on its device."""
    finished = [point for point in points if point.finished]
    for group in grouped(finished, lambda point: (point.device, problem_of(point))):
        serial = [point for point in group if workers(point) == 1]
        for point in group:
            rivals = (rival for rival in serial if _is_as_accurate(rival, point))
            point.fastest_serial = min(rivals, key=lambda x: x.summary.seconds, default=None)
    parallel = [point for point in finished if workers(point) > 1]
    if len(parallel) < len(finished) and not all(point.fastest_serial for point in parallel):
        notes.append(
            "Some points have no speed-up over a serial run, since none in the study is as "
            "accurate. Add serial runs with smaller steps."
        )
    plain = {_steps_of(x) for x in finished if workers(x) == 1 and not x.run.case.pint.has_slices}
    if any(_steps_of(x.fastest_serial) not in plain for x in parallel if x.fastest_serial):
        notes.append(
            "A serial run of Parareal or MGRIT makes coarse steps too, which flatters the speed-up "
            "over it. Add the fine steps alone, as with --vary pint.method=none,parareal."
        )


def _steps_of(point: Point) -> tuple[str, float | None]:
    return point.run.case.method.integrator, point.dt


def _job(point: Point) -> tuple[object, ...]:
    """What must be the same for two layouts' times to be compared. Weak scaling changes it."""
    return problem_of(point), point.dt, point.run.case.to_dict().get("domain")


def _is_as_accurate(serial: Point, point: Point) -> bool:
    along = point.parallel_keys
    if _job(serial) == _job(point) and serial.values_but(along) == point.values_but(along):
        return True  # It is the same setting on one rank, whatever the last iteration has added.
    if serial.error is None or point.error is None:
        return False
    is_unresolved = serial.floor in ("round-off", "reference")
    is_as_precise = serial.run.case.method.precision in ("double", point.run.case.method.precision)
    return serial.error <= ERROR_SLACK * point.error or (is_unresolved and is_as_precise)
