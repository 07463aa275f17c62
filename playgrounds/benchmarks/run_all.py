"""Run every benchmark for a device, and print the tables of docs/performance.md.

python run_all.py cpu|gpu [FOLDER FOR THE PICTURES [CHECKOUT OF AN EARLIER RELEASE]]
"""

import os
import subprocess
import sys
from pathlib import Path

from measuring import hardware

HERE = Path(__file__).parent
ON_THE_LIBRARY = ("parareal.py", "paradiag.py", "pfasst_batch.py")
"""Their runs are short, and each of their many serial rivals would compile kernels of its own."""


def run(script, *arguments, ranks=None):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, HERE / script, *arguments]
    # NumPy's BLAS would otherwise lend pySDC, or take from the other rank, a second core.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    if "gpu" in arguments:  # these runs are too short to choose the fused transforms by themselves
        path = "library" if script in ON_THE_LIBRARY else "tuned"
        environment.setdefault("PINTCOMM_TRANSFORMS", path)
    return subprocess.run(command, env=environment).returncode


def main(device, folder=".", *checkout):
    print(hardware(device), flush=True)
    statuses = [run("flows.py", device, *checkout), run("walls.py", device)]
    on_either = ("same_scheme", "parareal", "paradiag", "pfasst_batch", "ensembles", "steering")
    statuses += [run(f"{script}.py", device) for script in on_either]
    if device == "gpu":
        picture = Path(folder, "work-precision.png")
        statuses += [run("time_to_accuracy.py", device, "1024", picture)]
        statuses += [run("flow_accuracy.py", device, "128", Path(folder, "taylor-green.png"))]
    else:
        on_two = ("across_ranks", "across_nodes", "pfasst", "model_check")
        statuses += [run(f"{script}.py", ranks=2) for script in on_two]
        statuses += [run("start_up.py")]
    statuses += [run("communication.py", ranks=1)]
    return int(any(statuses))


if __name__ == "__main__":
    if sys.argv[1:2] not in (["cpu"], ["gpu"]):
        raise SystemExit(__doc__)
    sys.exit(main(*sys.argv[1:]))
