"""Commands run the project's own code, and `upgrade` brings that code up to date."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from project import PARAMS, Project, stages_run
from sweeping import names_in

import digitlab
from digitlab import DigitlabError
from digitlab.project import scaffold
from digitlab.project.pipeline.yaml_parser import parse_yaml

ROOT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "9ed58a0", "0.2.0": "85253ad"}
MODEL = "data/models/pair/pair_mlp"


def test_commands_run_the_code_of_the_project_that_they_are_in(project, tmp_path):
    (project.folder / "custom/mine.py").write_text("WORD = 'edited'")
    edit = "from custom.mine import WORD\nprint(WORD)\n"
    project.edit("src/digitlab/serving/predict.py", "class Inputs", edit + "class Inputs")
    predict = "digitlab", "predict", project.folder / MODEL, project.folder / "data/raw/cut.npz"
    assert project.run(*predict).startswith("edited")
    assert Project(project.folder / "data").run(*predict).startswith("edited")
    assert "edited" not in Project(tmp_path).run(*predict)  # an argument brings no code

    project.edit("src/digitlab/__init__.py", digitlab.__version__, "0.1.5")
    notice = f"own digitlab 0.1.5, not the installed {digitlab.__version__}"
    assert notice in project.run("digitlab", "--help")
    assert notice not in project.run("digitlab", "init", tmp_path / "new")
    assert "edited" not in Project(tmp_path / "new").run(*predict)


def test_an_upgrade_keeps_edits_and_names_those_that_clash(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert not scaffold.upgrade_project()
    newer = shutil.copytree(project.folder / "src/digitlab", tmp_path / "newer")
    monkeypatch.setattr(scaffold, "PACKAGE", newer)
    monkeypatch.setattr(scaffold, "_template_folder", lambda: ROOT)
    seeds, package = "core/seeds.py", Project(newer)
    package.edit(seeds, "import numpy", "# Newer\nimport numpy")
    (newer / "data/style.py").unlink()
    project.edit(f"src/digitlab/{seeds}", "def stream", "# Mine\ndef stream")
    with pytest.raises(DigitlabError, match="uncommitted"):
        scaffold.upgrade_project()

    project.commit()
    assert scaffold.upgrade_project()
    merged = Path("src/digitlab", seeds).read_text()
    assert "# Newer" in merged and "# Mine" in merged
    assert not Path("src/digitlab/data/style.py").exists()
    assert parse_yaml(Path("params.yaml").read_text(), "") == PARAMS

    package.edit(seeds, "def stream", "# Theirs\ndef stream")
    with pytest.raises(DigitlabError, match=f"both changed src/digitlab/{seeds}"):
        scaffold.upgrade_project()
    project.run("git", "merge", "--abort")
    assert Path("src/digitlab", seeds).read_text() == merged


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_project_of_an_earlier_release_is_upgraded_with_all_it_stored(tmp_path, mnist, version):
    archive = subprocess.check_output(["git", "archive", RELEASES[version]], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "release", filter="data")
    init = "python", "-c", "from digitlab.cli import main; main()", "init", "old"
    Project(tmp_path).run(*init, PYTHONPATH=str(tmp_path / "release/src"))
    project = Project(tmp_path / "old").fill(mnist)
    project.run("dvc", "repro")
    project.commit()
    project.run("dvc", "exp", "run", "--temp", "-n", "wider", "-S", "models.pair_mlp.hidden=[50]")
    predict = "digitlab", "predict", MODEL, "data/raw/cut.npz"
    notice, *answers = project.run(*predict).splitlines()
    assert f"own digitlab {version}" in notice
    scores = project.json("metrics/summary.json")
    split = project.json("metrics/tasks/pair.json")["scored_rows"]

    assert "Upgraded" in project.run("digitlab", "upgrade")
    assert project.run(*predict).splitlines() == answers
    project.run("digitlab", "export", "mistakes", MODEL, tmp_path / "mistakes.mat")
    compared = project.run("digitlab", "compare", "HEAD^", "wider")
    assert "wider" in compared and "[50]" in compared and "stale" not in compared
    assert f"{scores['accuracy']:.4f}" in compared

    project.run("dvc", "repro")
    assert project.json("metrics/summary.json")["pair_nb"] == scores["pair_nb"]
    assert project.json("metrics/tasks/pair.json")["scored_rows"] == split
    assert np.isclose(project.json("metrics/summary.json")["accuracy"], scores["accuracy"], 0.03)
    project.commit()
    assert stages_run(project.run("dvc", "repro")) == []
    assert "already" in project.run("digitlab", "upgrade")
    [new] = names_in(project.run("digitlab", "sweep", "models.pair_mlp.hidden=[5]"))
    rows = [row for row in project.comparison("wider", new) if row["model"] == "pair_mlp"]
    assert {row["experiment"] for row in rows} == {"wider", new}
    assert "unpaired" not in {row["verdict"] for row in rows}
    assert project.run("digitlab", "verify").splitlines()[-1].startswith("identical")


def test_a_new_projects_gate_needs_no_installed_digitlab_and_fails_a_worse_model(project):
    workflow = parse_yaml((project.folder / ".github/workflows/gate.yml").read_bytes(), "")
    *_, install, gate = workflow["jobs"]["gate"]["steps"]
    assert "digitlab" not in install["run"] + (project.folder / "requirements.lock").read_text()
    summary = project.folder / "summary.md"
    variables = gate["env"] | {"GITHUB_STEP_SUMMARY": str(summary)}
    project.run("git", "commit", "--allow-empty", "--message", "No change")
    step = "bash", "-eo", "pipefail", "-c", gate["run"]
    project.run(*step, **variables)

    project.set_models(pair_nb=PARAMS["models"]["pair_nb"] | {"alpha": 1e9})
    project.run("dvc", "repro", "evaluate")
    project.commit()
    project.run(*step, fails=True, **variables)
    assert "worse" in summary.read_text()
