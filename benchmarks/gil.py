"""The share of a fit's time that holds the GIL, which bounds what threads can gain: `python benchmarks/gil.py`.

It needs py-spy.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from _common import show

from scmist import tl
from scmist.datasets import simulate_cohort, simulate_genome, simulate_trajectory

RATE = 200
FITS = {
    "mist": lambda: partial(tl.mist, simulate_trajectory(4000, 8000), "pseudotime"),
    "mist with donors": lambda: partial(
        tl.mist,
        simulate_trajectory(4000, 2000, n_groups=2, n_donors=5),
        "pseudotime",
        groupby="group",
        sample_key="donor",
    ),
    "the scan": lambda: partial(tl.scan, simulate_genome(1000, 2_000_000), "pseudotime"),
    "DMCFB": lambda: partial(tl.dmcfb, simulate_cohort(600_000, 17), "group"),
}


def repeat(name):
    """Fit once, to load the kernels, and say so. Then fit again and again."""
    fit = partial(FITS[name](), n_jobs=1, progress=False)
    fit()
    print(flush=True)
    while True:
        fit()


def held(name, seconds=15):
    with subprocess.Popen([sys.executable, __file__, name], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with tempfile.TemporaryDirectory() as folder:
            options = f"--gil --nonblocking --format raw --rate {RATE} --duration {seconds} --pid {process.pid}".split()
            start = time.perf_counter()
            subprocess.run(["py-spy", "record", "-o", out := Path(folder, "out"), *options], capture_output=True)
            share = sum(int(line.split()[-1]) for line in out.open()) / RATE / (time.perf_counter() - start)
        process.kill()
    return share


if __name__ == "__main__":
    if sys.argv[1:]:
        repeat(sys.argv[1])
    show("The GIL", [{"fit": name, "share of the time": held(name)} for name in FITS])
