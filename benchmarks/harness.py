"""Timing, memory measurement and reporting utilities for the benchmarks.

A job is a callable that takes no arguments.
"""

import compileall
import os
import re
import subprocess
import sys
import sysconfig
import time
import tracemalloc
from pathlib import Path
from statistics import median

import radixel


def measure_median_seconds(jobs, n_rounds=5, min_round_seconds=0.05):
    """Return the median run time of each job in the dict `jobs`, after one warm-up run.

    The jobs are interleaved so that machine noise affects them equally. In each round a job is
    repeated until `min_round_seconds` have elapsed.
    """
    durations = {name: [] for name in jobs}
    for job in jobs.values():
        job()
    for _ in range(n_rounds):
        for name, job in jobs.items():
            time.sleep(0.2)  # The previous job's BLAS threads may still be spin-waiting.
            deadline = time.perf_counter() + min_round_seconds
            while (start := time.perf_counter()) < deadline:
                job()
                durations[name].append(time.perf_counter() - start)
    return {name: median(seconds) for name, seconds in durations.items()}


def time_once(job):
    """Return the return value and run time in seconds of a job that is too slow to repeat."""
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def measure_peak_bytes(job):
    """Return the peak memory in bytes that `tracemalloc` traces while `job` runs."""
    tracemalloc.start()
    job()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def report_metric(title, value, *, at_least=None, at_most=None, unit="x", detail=""):
    """Print a metric, its target (`at_least` or `at_most`) and whether the target is met."""
    is_met = value >= at_least if at_least is not None else value <= at_most
    target = f">= {at_least}" if at_least is not None else f"<= {at_most}"
    status = "ok  " if is_met else "MISS"
    print(f"{status} {title:58} {value:8.2f}{unit:3} target {target:8} {detail}", flush=True)


def report_speedup(title, seconds, baseline_seconds, at_least):
    """Report `baseline_seconds / seconds` against a lower bound."""
    detail = f"{seconds * 1e3:,.2f} ms against {baseline_seconds * 1e3:,.1f} ms"
    report_metric(title, baseline_seconds / seconds, at_least=at_least, detail=detail)


def report_slowdown(title, seconds, baseline_seconds, at_most):
    """Report `seconds / baseline_seconds` against an upper bound."""
    detail = f"{seconds * 1e3:,.2f} ms against {baseline_seconds * 1e3:,.2f} ms"
    report_metric(title, seconds / baseline_seconds, at_most=at_most, detail=detail)


def make_cli_job(*arguments, **environment):
    """Return a job that runs `radixel` and returns its peak anonymous memory in bytes.

    The job polls `/proc`, so it requires Linux.
    """
    executable = Path(sys.executable).with_name("radixel")

    def run_process():
        peak_bytes = 0
        with subprocess.Popen(
            [executable, *arguments],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                match = re.search(r"RssAnon:\s*(\d+)", status)
                peak_bytes = max(peak_bytes, 1024 * int(match[1]) if match else 0)
                time.sleep(0.01)
            assert process.returncode == 0, process.stderr.read().decode()
        return peak_bytes

    return run_process


def compile_bytecode():
    """Byte-compile the installed packages, as pip does, so that start-up times are realistic."""
    for directory in (Path(radixel.__file__).parent, sysconfig.get_path("purelib")):
        compileall.compile_dir(directory, quiet=2, workers=0)
