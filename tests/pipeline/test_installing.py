"""What the docs tell users to do outside the checkout, and to the source."""

import json
import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from project import Project

ROOT = Path(__file__).parents[2]


def test_the_documented_learner_works(project):
    _, learner, line = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S
    )
    (project.folder / "src/digitlab/models/nearest_mean.py").write_text(learner)
    project.edit("src/digitlab/models/registry.py", "KINDS = {\n", "KINDS = {\n" + line)
    project.set_models(pair_mlp={"task": "pair", "kind": "nearest_mean", "sharpness": 2})
    project.run("dvc", "repro")
    assert project.json("metrics/summary.json")["accuracy"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_project_gives_the_repositorys_metrics(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    path = {"PATH": f"{tmp_path}/env/bin:/usr/bin:/bin"}
    outside, package = Project(tmp_path), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        outside.run("pip", "wheel", "--no-deps", str(ROOT), **path)
        package = str(*tmp_path.glob("*.whl"))
    outside.run("pip", "install", "--constraint", str(ROOT / "requirements.lock"), package, **path)
    outside.run("digitlab", "init", "mine", **path)
    mine = Project(tmp_path / "mine")
    mine.run("dvc", "repro", **path)
    assert mine.json("metrics/summary.json") == json.loads(
        (ROOT / "metrics/summary.json").read_text()
    )


def test_the_pipeline_installs_its_share_of_the_pins_and_no_tools_or_extras():
    pipeline, everything = (
        set((ROOT / name).read_text().splitlines())
        for name in ("requirements.lock", "requirements-dev.lock")
    )
    assert pipeline < everything
    assert all(re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", pin) for pin in everything)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = names(chain(*project["optional-dependencies"].values())) - {"digitlab"}
    assert names(project["dependencies"]) <= names(pipeline)
    assert optional <= names(everything) - names(pipeline)


def names(requirements):
    return {re.match(r"[\w.-]+", line)[0].replace(".", "-") for line in requirements}
