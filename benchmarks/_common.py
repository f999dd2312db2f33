"""What the benchmarks share."""

import logging
import os
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import pandas as pd

logging.getLogger("scmist").setLevel(logging.ERROR)
sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its simulators.


SCMIST = Path(sys.executable).with_name("scmist")
USAGE = """
import resource, subprocess, sys
if (run := subprocess.run(sys.argv[1:], capture_output=True, text=True)).returncode:
    sys.exit(run.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def public_data():
    return Path(os.environ["SCMIST_TEST_DATA"])


def downloads():
    """Return the test data's copies of the downloads or, without test data, None for the user's cache."""
    return public_data() / "downloads" if "SCMIST_TEST_DATA" in os.environ else None


def run_r(script, *arguments):
    """Run an R script of this folder on one thread, and return the CPU seconds that it prints last."""
    single = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = ["Rscript", Path(__file__).with_name(script), *map(str, arguments)]
    return float(subprocess.check_output(command, env=single, text=True).split()[-1])


def least(*measures, repeats=3):
    """Return the least result of each measure. They take turns, so a busy spell slows all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [min(results) for results in zip(*rounds, strict=True)]


def seconds_of(function, timer=time.process_time):
    return timeit.timeit(function, timer=timer, number=1)


def least_seconds(*functions, timer=time.process_time, repeats=3):
    """Return the least time of each function, by default CPU time."""
    return least(*(partial(seconds_of, function, timer) for function in functions), repeats=repeats)


def measured(*command):
    """Run a program, and return its wall and CPU seconds and its peak memory."""
    start = time.perf_counter()
    # A child's peak memory starts from its parent's, so a small process stands between.
    printed = subprocess.check_output([sys.executable, "-S", "-c", USAGE, *map(str, command)])
    seconds, kilobytes = map(float, printed.split())
    return {"wall s": time.perf_counter() - start, "CPU s": seconds, "GB": kilobytes * 1024 / 1e9}


def resident_megabytes(field):
    """Return this process's present ("VmRSS") or peak ("VmHWM") memory. It needs Linux."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def show(title, rows):
    """Print rows, each a dict, as a Markdown table."""
    table = pd.DataFrame(rows, dtype=object).map(_text)
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    print(f"\n### {title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


def _text(value):
    if pd.isna(value):
        return ""
    if pd.api.types.is_float(value):
        return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"
    return f"{value:,}" if pd.api.types.is_integer(value) else str(value)


def run_sections(*sections):
    """Run the sections that the command line names, or all."""
    by_name = {section.__name__: section for section in sections}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"The sections are {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
