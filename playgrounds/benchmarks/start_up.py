"""How soon the command answers, and how a run's time and memory grow with its steps.

python start_up.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from measuring import Timing, heading, row

COMMAND = [sys.executable, "-m", "pintcomm"]
UNTIL_FIRST_STEP = """
import os, pintcomm
pintcomm.run("allen-cahn", "cpu", out="first.h5", overwrite=True, callback=lambda _: os._exit(0))
"""


def run(command, folder):
    """Wall seconds, peak MiB and what it printed."""
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024, printed


def answers(folder):
    heading("From a new process, with kernels cached", "Until", "ms")
    commands = {
        "`pintcomm --help` has ended": [*COMMAND, "--help"],
        "allen-cahn's first step is done": [sys.executable, "-c", UNTIL_FIRST_STEP],
    }
    for name, command in commands.items():
        row(name, Timing([run(command, folder)[0] for _ in range(8)][1:]).ms())


def growth(folder):
    columns = ("Steps", "Stepping, s", "Whole command, s", "Peak MiB")
    heading("nls-breather, with a snapshot every 100 steps", *columns)
    for steps in (10, 10_000, 100_000):
        changes = ["time.dt=1e-5", f"time.end={steps}e-5", "output.every=1e-3"]
        options = [word for change in changes for word in ("--set", change)]
        command = [*COMMAND, "run", "nls-breather", "--device", "cpu", "--json", "--overwrite"]
        seconds, peak, printed = run([*command, *options], folder)
        if steps > 10:  # the first run only compiles
            row(
                f"{steps:,}",
                f"{json.loads(printed)['seconds']:.2f}",
                f"{seconds:.2f}",
                f"{peak:.0f}",
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        answers(scratch)
        growth(scratch)
