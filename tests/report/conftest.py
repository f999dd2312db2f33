import numpy as np
import pytest
from simulators import biology, cohorts

import scmist

HOSTILE = '<img src=x onerror="alert(1)"> $x^$ {{ 7 * 7 }}'


@pytest.fixture(scope="session")
def study():
    """A MuData with a result of every tool: cells with RNA, their sites, and a cohort."""
    mdata = biology.paired(0, 300, 60)
    met = mdata["met"]
    met.obs["stage"] = np.where(met.obs["time"] < 0.5, HOSTILE, "late")
    met.obs.loc[met.obs_names[0], "time"] = np.nan
    scmist.pp.filter_features(met, min_cells=20)
    scmist.tl.mist(mdata, "time", modality="met", n_draws=30)
    scmist.tl.cluster_trends(met, 2)
    scmist.tl.markers(met, "stage")
    scmist.tl.link(mdata, pseudotime_key="time")
    scmist.tl.lead_lag(mdata, pairs=scmist.get.link_table(met, max_qvalue=0.05))

    mdata.mod["sites"] = sites = scmist.datasets.simulate_genome(200, 8000, changing=1, effect=(0.8, 1), coverage=0.1)
    scmist.tl.scan(sites, "pseudotime")
    scmist.tl.enrich(sites, regions={"planted": sites.uns["truth"][["chrom", "start", "end"]]})

    mdata.mod["cohort"] = cohort = cohorts.with_fault(0, "outlier", n_sites=4000)
    scmist.tl.check_samples(cohort, "group")
    scmist.tl.dmcfb(cohort, "group")
    scmist.tl.dmrs(cohort)
    return mdata


@pytest.fixture(scope="session")
def page(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    scmist.report.write(study, path, title=HOSTILE)
    return path
