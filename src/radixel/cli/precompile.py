"""Background compilation of Numba kernels.

Numba compiles one kernel at a time per process. On a first run, a subprocess compiles the kernels
that are needed late in a fit and do not depend on the input dtype, and caches them on disk.
"""

import atexit
import gc
import subprocess
import sys
from contextlib import suppress
from subprocess import DEVNULL

from radixel._base.threads import get_thread_count


def start_background_compilation() -> None:
    """Run this module in a subprocess that is killed at exit, if a second thread is allowed."""
    if get_thread_count() < 2:
        return
    # -P keeps the working directory off sys.path.
    command = [sys.executable, "-P", "-m", __name__]
    with suppress(OSError):  # on failure, the main process compiles the kernels
        process = subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
        atexit.register(process.wait)
        atexit.register(process.kill)  # atexit runs handlers in reverse order


def compile_late_stage_kernels() -> None:
    """Trigger compilation by calling each late-stage kernel on a small input."""
    import numpy as np

    from radixel.kernels.density import measure_density_valley
    from radixel.methods.adaptive.graph import NeighborGraph
    from radixel.methods.layout import fit_layout
    from radixel.methods.simplex import Simplex

    points = np.random.default_rng(0).random((40, 3))
    NeighborGraph(points, np.arange(40), 3).find_communities(1.0)
    measure_density_valley(points.ravel(), 60)
    fit_layout(points)
    Simplex(points[:2], points[0]).compute_proportions(points)


if __name__ == "__main__":
    gc.disable()
    compile_late_stage_kernels()
