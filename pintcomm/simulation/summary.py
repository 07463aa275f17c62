"""Summing up what a controller has done."""

from pintcomm.controller.controller import Controller
from pintcomm.records import Summary


def summarise(controller: Controller, error: float | None, transforms: str, why: str) -> Summary:
    """Gather the same summary on all ranks."""
    ranks, tally, backend = controller.ranks, controller.tally, controller.integrator.backend
    sent = ranks.bytes_sent() - tally.bytes_before
    route = (ranks.made or [ranks.world])[0].route("Bcast", controller.state)
    own = (sent, tally.seconds, route.transport, route.reason, error, backend.threads)
    sents, seconds, transports, reasons, errors, threads = zip(
        *ranks.world.allgather(own), strict=True
    )
    # Ranks across space share each evaluation and solve, so one of them speaks for all.
    counts = ranks.world.allgather(controller.counts())[:: ranks.layout.space]
    is_alone = ranks.world.Get_size() == 1
    return Summary(
        t_end=controller.schedule.position.t,
        steps=tally.steps,
        sweeps=tally.sweeps,
        rejected=tally.rejected,
        error=errors[0],
        seconds=max(seconds),
        device="gpu" if backend.on_gpu else "cpu",
        ranks=ranks.world.Get_size(),
        layout={**ranks.layout.by_key(), "threads": threads[0]},
        bytes={way: sum(theirs[way] for theirs in sents) for way in ("nccl", "mpi", "staged")},
        transport="none" if is_alone else transports[0],
        transport_reason="there is only one rank" if is_alone else reasons[0],
        evaluations=sum(theirs.evaluations for theirs in counts),
        solves=sum(theirs.solves for theirs in counts),
        transforms=transforms,
        transforms_reason=why,
        iterations=tally.iterations,
    )
