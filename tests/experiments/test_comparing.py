"""compare, the gate, diff, the page and the DataFrames, on what the real dvc has recorded."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import check_page
from project import MLP, Project
from sweeping import names_in
from typer.testing import CliRunner

import digitlab
from digitlab.cli import app

TESTS = Path(__file__).parents[1]


def call(command):
    """The exit status, the output, and what was said beside it."""
    done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    return done.exit_code, done.stdout, " ".join(done.stderr.split())


def gate(revisions):
    return call(f"compare {revisions} --fail-if-worse")[::2]


def test_a_change_for_the_worse_from_the_edit_to_its_images(project, monkeypatch, mnist, tmp_path):
    monkeypatch.chdir(project.folder)
    project.run("git", "tag", "base")
    Path("data/models/pair/pair_nb/.DS_Store").write_text("a file browser's")
    project.set_models(pair_mlp=MLP | {"learning_rate": 1e-9})
    assert gate("base workspace")[0] == 2
    project.run("dvc", "repro")
    status, said = gate("base workspace")
    assert status == 1 and said.startswith("worse: pair_mlp's accuracy falls from")
    assert "stale" not in said and gate("workspace base")[0] == 0

    before, after = (digitlab.predictions("pair_mlp", rev) for rev in ("base", None))
    assert np.array_equal(after.label, mnist.labels[after.row]) and set(after.file) == {"cut.npz"}
    scores = digitlab.results("base", "workspace").set_index(["model", "experiment"])
    assert scores.accuracy["pair_mlp", "base"] == pytest.approx(before.correct.mean(), abs=1e-3)
    assert scores.learning_rate["pair_mlp", "workspace"] == 1e-9
    listing = call("diff base workspace --format csv --plot changed.png")[1]
    changes = {int(row["row"]): row["change"] for row in csv.DictReader(listing.splitlines())}
    fixed, broken = (
        after.row[a.correct & ~b.correct] for a, b in [(after, before), (before, after)]
    )
    assert changes == dict.fromkeys(fixed, "fixed") | dict.fromkeys(broken, "broken")
    assert f"{len(fixed)} fixed, {len(broken)} broken" in call("diff base workspace")[1]
    assert len(broken) > 50 and Path("changed.png").exists()

    project.commit()
    project.run("git", "tag", "<img")
    page = call("compare base <img --format html")[1]
    assert f"{len(broken)} broken" in page and "&lt;img" in page
    shutil.move(".dvc/cache", tmp_path / "cache")
    assert gate("base HEAD")[0] == 1
    assert "cache lacks" in call("compare base HEAD --format html")[1]
    check_page(page.replace("&lt;img", "&lt;img src=x"), tmp_path, 3)


def test_the_gate_never_passes_scores_that_are_older_than_their_inputs(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    Path("src/digitlab/models/.DS_Store").write_text("a file browser's")
    assert gate("HEAD workspace")[0] == 0
    project.run("git", "tag", "base")
    for file, old, new, cause in [
        ("src/digitlab/training/folds.py", "fitted_on", "fitted_to", "src/digitlab/training"),
        ("data/raw/cut.npz.dvc", "md5: ", "md5: 0", "data/raw/cut.npz"),
        ("dvc.yaml", "-m stages.train", "-O -m stages.train", "dvc.yaml"),
    ]:
        project.edit(file, old, new)
        project.commit()
        for revision in ["HEAD", "workspace"][: 1 if file.endswith(".dvc") else 2]:
            status, said = gate(f"base {revision}")
            assert status == 2 and f"{cause} changed" in said
        project.run("git", "reset", "--hard", "base")
    Path("data/raw/cut.npz").write_bytes(b"other images")
    assert gate("base workspace")[0] == 2
    Path("metrics/tasks/pair.json").write_text("{")
    for revisions in ("", "base", "base base", "base nowhere", "base workspace"):
        status, said = gate(revisions)
        assert status == 2 and said.startswith("error: ")


def test_the_gate_and_dvc_agree_on_what_is_stale(project, monkeypatch):
    def status_of_commit():
        project.commit()
        return gate("base HEAD")

    monkeypatch.chdir(project.folder)
    project.run("git", "tag", "base")
    Path("notes.txt").write_text("a dep")
    project.edit("dvc.yaml", "stages/split.py,", "stages/split.py, notes.txt,")
    status, said = status_of_commit()
    assert status == 2 and "dvc.yaml changed" in said

    Path(".git/info/exclude").write_text("*.tmp\n")
    Path("src/digitlab/pictures/scratch.tmp").write_text("git ignores it, and DVC does not")
    project.run("dvc", "repro", "split")
    status, said = status_of_commit()
    assert status == 2 and "DVC hashed src/digitlab/pictures/scratch.tmp, which git" in said

    # DVC leaves a dep that is gone in the lock, and does not look at those of a frozen stage.
    Path("src/digitlab/pictures/scratch.tmp").unlink()
    project.run("dvc", "repro", "split")
    project.edit("dvc.yaml", " notes.txt,", "")
    Path("notes.txt").unlink()
    project.edit(
        "dvc.yaml",
        "      cmd: python -m stages.ingest",
        "      frozen: true\n      cmd: python -m stages.ingest",
    )
    project.edit("stages/ingest.py", "Read one", "Read a")
    assert status_of_commit()[0] == 0


def test_a_partial_run_is_never_shown_as_a_result(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.edit("src/digitlab/training/folds.py", '"fitted_on"', '"fitted on"')
    project.run("dvc", "exp", "run", "-n", "part", "-S", "models.pair_mlp.l2=1", "train@pair_nb")
    with pytest.raises(digitlab.DigitlabError, match="no current scores"):
        call("compare part")
    assert (
        "part: not shown, as their scores are stale or missing: pair_nb, pair_mlp."
        in (call("compare HEAD part")[2])
    )


def test_the_notebook_runs(finished_project, monkeypatch):
    monkeypatch.chdir(finished_project.folder / "custom")
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    for cell in json.loads((TESTS.parent / "docs/results.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    stored = finished_project.json("metrics/tasks/pair.json")["models"][names["best"].model]
    assert names["confusion"].to_numpy().tolist() == stored["confusion"]
    assert list(names["mistakes"].row) == [each["row"] for each in stored["confident_mistakes"][:5]]


def test_what_version_0_1_stored_compares_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, stored = Project(tmp_path), TESTS / "stored/results"
    old.run("git", "init", "--quiet")
    old.run("git", "config", "user.name", "Test")
    old.run("git", "config", "user.email", "test@example.org")
    for name in ("base", "weak"):
        shutil.copytree(stored / name, tmp_path, dirs_exist_ok=True)
        old.commit()
    base = old.run("git", "rev-parse", "HEAD~").strip()
    old.run("git", "update-ref", f"refs/exps/{base[:2]}/{base[2:]}/weak", "HEAD")
    old.run("git", "reset", "--hard", base)

    found = json.loads(call("compare --format json")[1])
    for now, then in zip(found, json.loads((stored / "comparison.json").read_bytes()), strict=True):
        now["verdict"] = now["verdict"].replace("unclear", "tied")  # then one verdict
        for key, value in then.items():
            assert now[key] == (pytest.approx(value, 1e-5) if isinstance(value, float) else value)
    by_f1 = json.loads(call("compare --format json --metric f1")[1])
    assert [row["verdict"] for row in by_f1] == ["best", "unclear", "unpaired", "unpaired"]
    assert list(digitlab.results("weak").iterations.dropna()) == [1]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--metric acuracy", "Did you mean accuracy"),
        ("--plot a.pdf", "PNG"),
        ("--sort x", "no col"),
    ],
)
def test_a_bad_option_is_named(finished_project, monkeypatch, option, message):
    monkeypatch.chdir(finished_project.folder)
    with pytest.raises(digitlab.DigitlabError, match=message):
        call(f"compare {option}")


def test_auc_and_log_loss_on_one_split_come_from_the_cache_or_say_so(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    grid = "models.pair_mlp.learning_rate=0.00001,0.01", "tasks.pair.split.method=holdout"
    output = project.run("digitlab", "sweep", *grid, "--metric", "log_loss")
    weak, good = names_in(output)
    assert re.search(r"\(learning_rate=0.01\) log_loss 0\.\d", output)
    for metric in ("auc", "log_loss"):
        rows = json.loads(call(f"compare {weak} {good} --metric {metric} --format json")[1])
        assert [(row["experiment"], row["verdict"]) for row in rows] == [
            (good, "best"),
            (weak, "worse"),
        ]
    status, said = gate(f"{good} {weak} --metric log_loss")
    assert status == 1 and "pair_mlp's log_loss rises from" in said
    assert gate(f"{weak} {good} --metric log_loss")[0] == 0

    shutil.rmtree(".dvc/cache")
    status, said = gate(f"{good} {weak} --metric auc")
    assert status == 2 and "needs each row's probabilities. DVC's cache lacks" in said
    assert "not tested" in call(f"compare {weak} {good} --metric auc")[1]
