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
    def breather(steps):
        changes = ["time.dt=1e-5", f"time.end={steps}e-5", "output.every=1e-3"]
        options = [word for change in changes for word in ("--set", change)]
        command = [*COMMAND, "run", "nls-breather", "--device", "cpu", "--json", "--overwrite"]
        seconds, peak, printed = run([*command, *options], folder)
        return json.loads(printed)["seconds"], seconds, peak

    columns = ("Steps", "Stepping", "Whole command", "Peak MiB")
    heading("nls-breather, with a snapshot every 100 steps: ms per step", *columns)
    breather(10)  # compiles
    lengths = (10_000, 100_000)
    turns = [[breather(steps) for steps in lengths] for _ in range(3)]
    for steps, runs in zip(lengths, zip(*turns, strict=True), strict=True):
        stepping, whole, peaks = zip(*runs, strict=True)
        row(f"{steps:,}", Timing(stepping).ms(steps), Timing(whole).ms(steps), f"{max(peaks):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        answers(scratch)
        growth(scratch)
