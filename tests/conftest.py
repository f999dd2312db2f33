import os
import shutil
import signal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import HealthCheck, settings
from scipy.special import expit, logit

plt.switch_backend("Agg")
settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def ctrl_c():
    """Let SIGINT interrupt. A job that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SCMIST_TEST_DATA"):
        pytest.skip("needs the public test data: set SCMIST_TEST_DATA to its folder")
    return Path(os.environ["SCMIST_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def dataset_cache(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    for file in (real_data / "downloads").iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def counts_along():
    """Return a function that draws counts around median levels of shape (cells, features)."""

    def draw(time, level, *, depth=15, sigma=0.5, **obs):
        rng = np.random.default_rng(0)
        level = np.reshape(level, (len(time), -1))
        total = rng.poisson(depth, level.shape)
        return AnnData(
            obs=pd.DataFrame({"pseudotime": time, **obs}).rename(index="cell{}".format),
            var=pd.DataFrame(index=[f"f{i}" for i in range(level.shape[1])]),
            layers={"methylated": rng.binomial(total, expit(rng.normal(logit(level), sigma))), "total": total},
        )

    return draw


@pytest.fixture(scope="session")
def assert_same_results():
    """Return a check that two objects hold the same bits in every slot of `var` and `varm` that a run lists."""

    def check(one, other, key="mist"):
        slots = one.uns[key]["slots"]
        for name in slots["varm"]:
            np.testing.assert_array_equal(one.varm[name], other.varm[name], err_msg=name)
        for name in slots["var"]:
            assert one.var[name].astype(object).equals(other.var[name].astype(object)), name

    return check
