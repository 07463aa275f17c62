"""Show that the CPU and the GPU converge at the expected order, and to the same answer.

    python playgrounds/gpu_versus_cpu.py

With no GPU it runs on the CPU alone, and says so. Its table and figure go to gpu-versus-cpu/.
"""

import sys

import pintcomm

study = pintcomm.study(
    "nls-breather",
    dt=[0.02, 0.01, 0.005],
    vary={"method.sweeps": [2, 4]},  # each sweep adds an order, up to that of the nodes
    out="gpu-versus-cpu",
)
print(study)
sys.exit(1 if study.failures else 0)
