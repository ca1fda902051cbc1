import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import samples

from radixel import DiscreteClustering
from radixel.cli.precompile import compile_late_stage_kernels
from radixel.kernels import density, embedding, neighbors, partitions, profiles

LATE_STAGE_KERNELS = (
    neighbors.find_smallest_products,
    partitions.run_louvain,
    density.measure_density_valley,
    embedding.compute_tsne_forces,
    profiles.project_onto_simplex,
)


def test_disabled_jit_allows_import_and_makes_fit_raise_input_error():
    script = """
import radixel
model = radixel.DiscreteClustering()
try:
    model.fit([[1, 2], [3, 4]])
except radixel.InputError as error:
    print(error)
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert b"Unset NUMBA_DISABLE_JIT" in output


def run_full_analysis():
    X = samples.make_counts(samples.make_labels(n_clusters=6))
    model = DiscreteClustering().fit(X)
    model.layout(X)
    model.proportions(X)


def collect_signatures(workload):
    """Call `workload`, and return the signatures that each late-stage kernel has afterwards."""
    workload()
    return {kernel.__name__: set(map(str, kernel.signatures)) for kernel in LATE_STAGE_KERNELS}


def collect_signatures_in_new_process(workload):
    """Isolate `workload`, because a kernel keeps the signatures of all calls in its process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(collect_signatures, workload).result()


def test_compile_late_stage_kernels_compiles_exactly_the_required_signatures():
    """A missing signature would be compiled in the foreground, and an extra one is wasted work."""
    required = collect_signatures_in_new_process(run_full_analysis)
    assert all(required.values())
    assert collect_signatures_in_new_process(compile_late_stage_kernels) == required
