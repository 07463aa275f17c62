"""Starting processes for tests: under mpiexec or alone, always with a time limit."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
STAND_IN = ROOT / "tests" / "standin"


@functools.cache
def has_real_gpu():
    probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def environment(gpu=False, extra=None):
    """With `gpu`, `import cupy` finds the real one if there is a GPU, and else the stand-in."""
    paths = [ROOT, *([STAND_IN] if gpu and not has_real_gpu() else [])]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "OMP_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        # Without it, waiting ranks spin and starve the others when ranks outnumber cores.
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        **({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}),
        **(extra or {}),
    }


def python_command(arguments, ranks=None, separate_hosts=False):
    """`separate_hosts` lets real NCCL run between ranks that share a GPU."""
    command = [sys.executable, *map(str, arguments)]
    if ranks is None:
        return command
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    wrapper = ["sh", str(ROOT / "tests" / "support" / "own_host.sh")] if separate_hosts else []
    return [shutil.which("mpiexec", path=search), "-n", str(ranks), *wrapper, *command]


def kill_tree(process):
    """mpiexec puts ranks in process groups of their own, so a group kill would miss them."""
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [*parent.children(recursive=True), parent]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def start_python(*arguments, ranks=None, gpu=False, separate_hosts=None, env=None, **options):
    command = python_command(arguments, ranks, gpu if separate_hosts is None else separate_hosts)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(gpu, env), text=True, **{**streams, **options})


def run_python(*arguments, limit=120, **options):
    """Run a fresh job to its end. Options are those of `start_python`."""
    process = start_python(*arguments, **options)
    try:
        stdout, stderr = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        kill_tree(process)
        raise AssertionError(f"no end after {limit} s:\n{process.communicate()[1]}") from None
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_pintcomm(*arguments, **options):
    return run_python("-m", "pintcomm", *arguments, **options)
