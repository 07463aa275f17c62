"""The model's arithmetic, on given costs."""

import math
import random
import shlex
from dataclasses import replace

import pytest

from pintcomm import Case, Method
from pintcomm.controller.ranks import Layout
from pintcomm.tools.plan.layouts import candidates, needed_changes, shrunken, size_of
from pintcomm.tools.plan.model import (
    Costs,
    CountedBlock,
    Effort,
    Link,
    SweepCounts,
    block_seconds,
    run_seconds,
)
from pintcomm.tools.plan.planner import Estimate, Plan
from pintcomm.tools.plan.report import as_data, as_text, command

FREE = Link(math.inf, 0)
ONE_LEVEL = Costs(first=Effort(3), further=Effort(2))
TWO_LEVELS = Costs(Effort(3), Effort(2), turn=Effort(0.25), coarse_bytes=10, predicts=True)


def test_one_rank_pays_for_its_sweeps_and_not_for_the_link():
    counts = SweepCounts((CountedBlock((7,), 1), CountedBlock((4,), 1)), remaining=8)
    costs = replace(TWO_LEVELS, state_bytes=1e9, handover=5)
    assert run_seconds(counts, costs, Link(1, 100), 1, 1) == (3 + 6 * 2) + 9 * (3 + 3 * 2)
    assert counts.sweeps_per_block == pytest.approx(4.3)


def test_exchanges_within_a_step_cost_latency_and_bandwidth():
    costs = Costs(Effort(3, messages=4, bytes=100), Effort(2, messages=1, bytes=50))
    assert block_seconds([3], costs, Link(50, 0.5)) == (3 + 2 + 2) + 2 * (2 + 0.5 + 1)


@pytest.mark.parametrize("ranks", [1, 2, 5, 16])
def test_pfasst_on_a_free_link_takes_the_textbook_time(ranks):
    """The sweeps of one rank, and a coarse turn for each rank before the last."""
    assert block_seconds([4] * ranks, TWO_LEVELS, FREE) == 3 + 3 * 2 + (ranks - 1) * 0.25


def test_a_block_lasts_as_long_as_its_slowest_step():
    assert block_seconds([4, 5, 9], ONE_LEVEL, FREE) == 3 + 8 * 2


def test_a_rank_pays_for_values_only_while_its_predecessor_iterates():
    costs, link = replace(ONE_LEVEL, state_bytes=100, handover=0.5), Link(100, 0.125)
    received = 0.5 + 2 * 0.125 + 1
    assert block_seconds([2, 5], costs, link) == 3 + 4 * 2 + 2 * received
    counts = SweepCounts((CountedBlock((2, 5), 2),), remaining=3)
    shared_end = 1 + 0.125 + 2 * 0.125
    assert run_seconds(counts, costs, link, 2, 4) == 3 * (11 + 2 * received + shared_end)


def test_a_worse_link_never_helps():
    chance = random.Random(0)
    for _ in range(200):
        sweeps = sorted(chance.randint(1, 9) for _ in range(chance.randint(2, 8)))
        costs = replace(TWO_LEVELS, state_bytes=chance.uniform(1, 99))
        good = Link(chance.uniform(1, 99), chance.random())
        for bad in (replace(good, latency=good.latency + 1), replace(good, bandwidth=0.5)):
            assert block_seconds(sweeps, costs, bad) > block_seconds(sweeps, costs, good)


def test_more_time_ranks_continue_the_trend_and_cover_the_same_steps():
    counts = SweepCounts(
        (CountedBlock((5, 6, 7, 8), 4), CountedBlock((3, 4, 4, 5), 4)), remaining=32
    )
    wide = counts.widened(8)
    assert [b.sweeps for b in wide.blocks] == [tuple(range(5, 13)), (3, 4, 4, 5, 6, 6, 7, 7)]
    assert (wide.remaining, wide.blocks_to_come) == (24, 3)
    short = replace(counts, remaining=2).widened(8)
    assert ([len(b.sweeps) for b in short.blocks], short.blocks_to_come) == ([8, 2], 0)


def test_rejected_blocks_cost_time_and_make_no_progress():
    counts = SweepCounts(
        (CountedBlock((1,), 1),) * 2 + (CountedBlock((1,), 0), CountedBlock((1,), 1)), remaining=5
    )
    assert run_seconds(counts, ONE_LEVEL, FREE, 1, 1) == 3 * (4 + 10)


def test_candidates_hold_every_layout_of_the_ranks_and_some_of_fewer():
    layouts = candidates(12, nodes=3)
    assert sum(size_of(layout) == 12 for layout in layouts) == 18
    assert max(map(size_of, layouts)) == 12
    assert {Layout(1, 1, 1), Layout(1, 3, 2), Layout(8, 1, 1)} <= set(layouts)


@pytest.mark.parametrize(
    ("method", "layout", "changes"),
    [
        ({"sweeps": 4}, (1, 1, 4), {}),
        ({"sweeps": 4}, (2, 1, 1), {"residual": 1e-7}),
        ({"sweeps": 4}, (1, 3, 1), {"implicit": "MIN-SR-S", "residual": 1e-7}),
        ({"sweeps": 4, "implicit": "LU"}, (1, 3, 1), {}),
        ({"sweeps": 4, "implicit": "MIN-SR-NS"}, (1, 3, 1), {}),
        ({"explicit": "EE"}, (2, 3, 1), {"implicit": "MIN-SR-S", "explicit": "PIC"}),
        ({"sweeper": "exponential"}, (1, 3, 1), {}),
    ],
)
def test_a_layout_changes_only_what_it_must(method, layout, changes):
    needed = needed_changes(Method(**method), Layout(*layout), lambda: 1e-7)
    assert needed == {f"method.{key}": value for key, value in changes.items()}


def test_node_ranks_between_walls_get_a_diagonal_preconditioner():
    method = Method(sweeps=4, implicit="LU")
    needed = needed_changes(method, Layout(1, 3, 1), lambda: 1e-7, has_walls=True)
    assert needed == {"method.implicit": "MIN-SR-S", "method.residual": 1e-7}


def test_a_shrunken_grid_keeps_room_for_its_ranks():
    assert shrunken((17, 15), 1000) == (17, 15)
    assert shrunken((4096, 1024), 1 << 16) == (256, 256)
    assert shrunken((512, 512, 512), 1 << 20, narrowest=256) == (256, 256, 16)
    assert shrunken((64, 64), 4, narrowest=32) == (32, 32)


def plan_of(seconds, changes=None):
    """Of 4 ranks, from each layout's seconds or obstacle."""
    estimates = [
        Estimate(Layout(*layout), **{"obstacle" if isinstance(x, str) else "seconds": x})
        for layout, x in seconds.items()
    ]
    case = Case.load("heat").replace(changes or {})
    return Plan(case, 4, False, Link(1e10, 2e-5), 2**30, 20, (32, 32), estimates)


@pytest.mark.parametrize(
    ("across_time", "across_space", "ranks", "phrases"),
    [
        (3.0, 4.0, (4, 1, 1), ["Time parallelism pays"]),
        (5.0, 4.0, (1, 1, 4), ["would not pay", "coarse level"]),
        (3.9, 4.0, (1, 1, 4), ["would not pay", "within the model's error"]),
        (9.0, 5.8, (1, 1, 2), ["would not pay", "Fewer ranks do as well"]),
        ("no", "no", (1, 1, 2), ["No layout can use all 4", "is not possible", "4x1x1, 1x1x4: no"]),
    ],
)
def test_the_recommendation(across_time, across_space, ranks, phrases):
    plan = plan_of(
        {(1, 1, 1): 10.0, (1, 1, 2): 6.0, (4, 1, 1): across_time, (1, 1, 4): across_space}
    )
    assert plan.recommended.layout == Layout(*ranks)
    text = " ".join(as_text(plan, ["heat"]).split())
    assert all(phrase in text for phrase in [*phrases, "10 GB/s", "20 µs", "figure is modelled"])


@pytest.mark.parametrize(("seconds", "is_doubted"), [(4.0, False), (1.0, True)])
def test_a_speedup_far_beyond_the_ranks_is_doubted(seconds, is_doubted):
    verdict = as_data(plan_of({(1, 1, 1): 10.0, (2, 1, 1): seconds}), ["heat"])["verdict"]
    assert ("Do not trust" in verdict) == is_doubted


def test_no_layout_is_recommended_where_none_can_run():
    data = as_data(plan_of({(1, 1, 1): "too large"}), ["heat"])
    assert (data["recommended"], data["command"], data["layouts"]) == (None, None, [])
    assert data["impossible"] == [{"time": 1, "nodes": 1, "space": 1, "reason": "too large"}]


def test_the_command_overrides_the_layout_of_the_case_and_quotes_its_words():
    plan = plan_of({(2, 1, 2): 1.0}, {"parallel.time": 4, "parallel.nodes": 3})
    words = shlex.split(command(plan, ["my case.toml", "--set", "initial.u=sin(x)"]))
    assert words[:6] == ["mpiexec", "-n", "4", "pintcomm", "run", "my case.toml"]
    settings = ["initial.u=sin(x)", "parallel.time=2", "parallel.nodes=1", "parallel.space=2"]
    assert [word for word in words if "=" in word] == settings


def test_a_blocking_send_holds_a_rank_for_its_successor_but_not_for_the_whole_block():
    blocking, link = replace(ONE_LEVEL, state_bytes=100, sends_block=True), Link(100, 0)
    assert block_seconds([4, 1], replace(blocking, sends_block=False), link) == 3 + 3 * 2
    assert block_seconds([4, 1], blocking, link) == 3 + 3 * 2 + 1
    assert block_seconds([4] * 16, blocking, link) == block_seconds([4] * 2, blocking, link)
