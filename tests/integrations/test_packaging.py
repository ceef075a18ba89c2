"""Installing outside the checkout. The new environment borrows this one's dependencies."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from samples import HIT, Q

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_with_its_weights(source, tmp_path):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    else:
        target = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env" / "bin"
    run(programs / "pip", "install", "--no-deps", target)
    (installed,) = (tmp_path / "env").glob("lib/*/site-packages")
    (installed / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    assert str(installed) in run(programs / "python", "-c", "import rag_filters; print(rag_filters)", cwd=tmp_path)
    assert (installed / "rag_filters" / "py.typed").exists()
    assert (installed / "rag_filters_training" / "recipes" / "step" / "shipped.toml").exists()
    assert "step" in run(programs / "rag-filters-train", "--help", cwd=tmp_path)
    for model in ("small", "base"):
        output = run(programs / "rag-filters", "filter", Q, "--json", "--model", model, input=HIT, cwd=tmp_path)
        assert [document["text"] for document in json.loads(output)["kept"]] == [HIT]


def test_the_timing_script_needs_no_network_and_no_other_dependency():
    script = ROOT / "benchmarks" / "offline_latency.py"
    code = f"import runpy, sys; sys.modules['py3langid'] = None; runpy.run_path({str(script)!r}, run_name='__main__')"
    output = run(sys.executable, "-c", code, "--shape=small", "--runs=1", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert output.count("median") == 3
