"""Summing up what a controller has done."""

import numpy as np

from pintcomm.controller.controller import Controller
from pintcomm.records import Summary


def summarise(controller: Controller, error: float | None, transforms: str, why: str) -> Summary:
    """Gather the same summary on all ranks."""
    ranks, tally, backend = controller.ranks, controller.tally, controller.integrator.backend
    sent = ranks.bytes_sent() - tally.bytes_before
    route = (ranks.made or [ranks.everyone])[0].route("Bcast", controller.state)
    own = (sent, tally.seconds, route.transport, route.reason, error, backend.threads)
    sents, seconds, transports, reasons, errors, threads = zip(
        *ranks.everyone.allgather(own), strict=True
    )
    # Ranks across space share each evaluation and solve, so one of them speaks for all.
    counts = ranks.world.allgather(controller.counts())[:: ranks.layout.space]
    # Shares of an ensemble make the same steps, and the one that worked hardest speaks for all.
    evaluations, solves = max(ranks.members.allgather(tuple(map(sum, zip(*counts, strict=True)))))
    is_alone = ranks.everyone.Get_size() == 1
    return Summary(
        t_end=controller.schedule.position.t,
        steps=tally.steps,
        sweeps=tally.sweeps,
        rejected=tally.rejected,
        error=None if error is None else float(np.max(errors)),
        seconds=max(seconds),
        device="gpu" if backend.on_gpu else "cpu",
        ranks=ranks.everyone.Get_size(),
        layout={**ranks.layout.by_key(), "threads": threads[0]},
        bytes={way: sum(theirs[way] for theirs in sents) for way in ("nccl", "mpi", "staged")},
        transport="none" if is_alone else transports[0],
        transport_reason="there is only one rank" if is_alone else reasons[0],
        evaluations=evaluations,
        solves=solves,
        transforms=transforms,
        transforms_reason=why,
        iterations=tally.iterations,
        members=controller.members.count,
    )
