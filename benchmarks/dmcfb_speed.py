"""CPU time of DMCFB on one core: `python benchmarks/dmcfb_speed.py [peers] [subjects] [groups] [first_fit]`."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from _common import least, least_seconds, run_sections, seconds_of, show
from _dmcfb import fit, run_dss

import scmist
from scmist.datasets import simulate_cohort

FIRST_FIT = """
import time, scmist
adata, fit = scmist.datasets.simulate_cohort(1000), scmist.tl.dmcfb
start = time.process_time()
fit(adata, "group", n_jobs=1)
print(time.process_time() - start)
"""


def peers():
    adata = simulate_cohort(100_000, 17)
    own, peer = least(lambda: seconds_of(partial(fit, adata)), lambda: run_dss(adata, "multifactor").seconds)
    times = {"scmist": own, "DSS `DMLfit.multiFactor`": peer}
    rows = [{"method": name, "CPU seconds": value, "times scmist's": value / own} for name, value in times.items()]
    show("100,000 CpGs, 17 samples against 17", rows)


def subjects():
    rows = []
    for n_pairs in (25, 100, 200):
        adata = simulate_cohort(10_000, n_pairs, paired=True)
        unpaired, paired = least_seconds(partial(fit, adata), partial(fit, adata, sample_key="subject"))
        rows.append({"pairs": n_pairs, "unpaired": unpaired, "paired": paired, "ratio": paired / unpaired})
    show("CPU seconds for 10,000 CpGs", rows)


def groups():
    rows = []
    for n_groups in (3, 6, 30, 50):
        adata = simulate_cohort(2000, {f"g{number}": 3 for number in range(n_groups)})
        seconds = least_seconds(partial(fit, adata), partial(scmist.tl.dmrs, adata), repeats=2)
        rows.append({"groups of three": n_groups, "`tl.dmcfb`": seconds[0], "`tl.dmrs`": seconds[1]})
    show("CPU seconds for 2,000 CpGs", rows)


def first_fit():
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.check_output, [sys.executable, "-c", FIRST_FIT])
        seconds = [float(run(env=os.environ | {"NUMBA_CACHE_DIR": cache})) for _ in range(2)]
    show("CPU seconds of a first fit", [{"after installing": seconds[0], "in later processes": seconds[1]}])


if __name__ == "__main__":
    run_sections(peers, subjects, groups, first_fit)
