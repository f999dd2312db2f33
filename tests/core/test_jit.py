import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import scmist

PACKAGE = Path(scmist.__file__).parent
MODULES = {
    "constants.py": "SCALE = 2",
    "helpers.py": "from ..jit import helper\nfrom .constants import SCALE\n@helper\ndef scaled(x): return SCALE * x",
    "one.py": "from ..jit import kernel\nfrom . import helpers\n@kernel\ndef run(x): return helpers.scaled(x)",
    "other.py": "from ..jit import kernel\n@kernel\ndef run(x): return x + 1",
}
PROGRAM = """
from toy.model import one, other
print([(module.run(10), bool(module.run.stats.cache_hits)) for module in (one, other)])
"""


def test_a_kernel_is_compiled_again_exactly_when_a_file_that_it_imports_changes(tmp_path):
    model = tmp_path / "toy" / "model"
    model.mkdir(parents=True)
    for name in ("jit.py", "sources.py"):
        shutil.copy(PACKAGE / "_core" / name, model.parent)
    for name, text in MODULES.items():
        (model / name).write_text(text)

    def results_and_cache_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return ast.literal_eval(
            subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, text=True)
        )

    assert results_and_cache_hits() == [(20, False), (11, False)]
    (model / "constants.py").write_text("SCALE = 30")
    (gone := model.parent / "gone" / "__pycache__").mkdir(parents=True)
    for folder in (gone, next((tmp_path / "cache").iterdir())):
        (folder / "old.run-0123456789ab-3.py311.nbi").touch()
    assert results_and_cache_hits() == [(300, False), (11, True)]
    assert sorted(path.name.partition(".")[0] for path in tmp_path.rglob("*.nb?")) == ["one", "one", "other", "other"]


FIT = """
import scmist
cohort = scmist.datasets.simulate_cohort(40, 3)
scmist.tl.dmcfb(cohort, "group", resolution=10, n_jobs=1)
print(cohort.var["dmcfb_pvalue"].sum())
"""


def test_a_fit_gives_the_same_without_the_compiler(capsys):
    exec(FIT)
    plain = subprocess.check_output([sys.executable, "-c", FIT], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert float(plain) == pytest.approx(float(capsys.readouterr().out), rel=1e-4)


def test_the_package_imports_itself_only_relatively_which_is_what_the_cache_follows():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                assert "scmist" not in [name.partition(".")[0] for name in names], file
