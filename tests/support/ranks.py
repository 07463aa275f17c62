"""Calling a function on several MPI ranks, which stay up between tests to save their start-up."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Client, Listener, wait
from pathlib import Path

import pytest

from tests.support.launch import has_real_gpu, kill_tree, start_python
from tests.support.overhead import cut_overhead, untraced

_pools = {}
_MOST_POOLS = 12
_MOST_GPU_RANKS = 10
"""An idle rank keeps its CUDA context, and all workers' ranks must fit on one card."""
_GRACE_AFTER_FAILURE = 3


class _Pool:
    def __init__(self, size, options):
        self.contexts = size if options["gpu"] and has_real_gpu() else 0
        self.folder = tempfile.TemporaryDirectory()
        address = f"{self.folder.name}/socket"
        self.log = Path(self.folder.name, "log")
        with Listener(address, backlog=size) as listener, self.log.open("w") as log:
            arguments = ("-m", "tests.support.ranks", address)
            self.process = start_python(*arguments, ranks=size, stdout=log, stderr=log, **options)
            listener._listener._socket.settimeout(1)
            links, deadline = [], time.monotonic() + 90
            while len(links) < size:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    kill_tree(self.process)
                    raise AssertionError(f"the ranks did not start:\n{self.log.read_text()}")
                with contextlib.suppress(TimeoutError):
                    links.append(listener.accept())
        by_rank = {link.recv(): link for link in links}
        self.links = [by_rank[rank] for rank in range(size)]

    def call(self, request, limit):
        """Each rank's (outcome, value); a rank that gives no answer in time has failed."""
        for link in self.links:
            link.send(request)
        answers = {}
        deadline = time.monotonic() + limit
        while (pending := set(self.links) - set(answers)) and time.monotonic() < deadline:
            for link in wait(pending, deadline - time.monotonic()):
                try:
                    answers[link] = link.recv()
                except (EOFError, OSError):
                    answers[link] = ("failed", "the process died")
                if answers[link][0] == "failed":
                    deadline = min(deadline, time.monotonic() + _GRACE_AFTER_FAILURE)
        return [answers.get(link, ("failed", "no answer in time")) for link in self.links]

    def close(self, patience=30):
        for link in self.links:
            link.close()
        try:
            self.process.wait(patience)
        except Exception:
            kill_tree(self.process)
        self.folder.cleanup()


def call_on_ranks(size, function, /, *args, limit=90, gpu=False, job=None, **kwargs):
    """Call the module-level `function(MPI.COMM_WORLD, ...)` on `size` ranks; list what they return.

    `job` holds further options of `start_python`. Each distinct `job` starts ranks of its own.
    If the caller is `untraced`, so are the ranks.
    """
    options = {"gpu": gpu, **(job or {})}
    key = (size, repr(options))
    pool = _pools[key] = _pools.pop(key, None) or _Pool(size, options)
    while len(_pools) > _MOST_POOLS or (
        len(_pools) > 1 and sum(each.contexts for each in _pools.values()) > _MOST_GPU_RANKS
    ):
        _pools.pop(next(iter(_pools))).close()
    interprets = os.environ.get("PINTCOMM_INTERPRET", "0")
    call = (function.__module__, function.__name__, args, kwargs)
    answers = pool.call((*call, interprets, sys.gettrace() is not None), limit)
    failures = [f"rank {i}: {text}" for i, (kind, text) in enumerate(answers) if kind == "failed"]
    if failures:
        log = pool.log.read_text()[-4000:]
        _pools.pop(key).close(patience=0)
        pytest.fail("\n".join([*failures, log]), pytrace=False)
    for kind, reason in answers:
        if kind == "skipped":
            pytest.skip(reason)
    return [value for _, value in answers]


def on_ranks(*sizes, gpu=False, **options):
    """Run a test on each number of ranks. Its first parameter gets `MPI.COMM_WORLD`."""

    def decorate(test):
        @functools.wraps(test)
        def launcher(size, **kwargs):
            call_on_ranks(size, test, gpu=gpu, **options, **kwargs)

        first, *others = inspect.signature(test).parameters.values()
        launcher.__signature__ = inspect.Signature([first.replace(name="size"), *others])
        launcher = pytest.mark.parametrize("size", sizes)(launcher)
        return pytest.mark.gpu(launcher) if gpu else launcher

    return decorate


def close_pools():
    while _pools:
        _pools.popitem()[1].close()


def _serve(address):
    from mpi4py import MPI

    cut_overhead()
    sys.stdout.reconfigure(line_buffering=True)
    # A waiting rank would otherwise take the core from the one that it waits for.
    importlib.import_module("pintcomm.comm.lifecycle.endpoint")._SECONDS_OF_SPINNING = 0.001
    link = Client(address)
    link.send(MPI.COMM_WORLD.rank)
    while True:
        try:
            module, name, args, kwargs, os.environ["PINTCOMM_INTERPRET"], traced = link.recv()
        except EOFError:
            return
        try:
            function = inspect.unwrap(getattr(importlib.import_module(module), name))
            with contextlib.nullcontext() if traced else untraced():
                link.send(("passed", function(MPI.COMM_WORLD, *args, **kwargs)))
        except pytest.skip.Exception as skip:
            link.send(("skipped", str(skip)))
        except BaseException:
            link.send(("failed", traceback.format_exc()))


if __name__ == "__main__":
    _serve(sys.argv[1])
