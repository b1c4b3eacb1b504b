"""The pipeline, through the real dvc."""

import ast
import json
import re
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from project import MLP, PARAMS, stages_run
from ruamel.yaml import YAML
from sweeping import fits

from digitlab import load_model
from digitlab.core.cache import cache_folder
from digitlab.data.outcome import Outcome
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.models.registry import new_model
from digitlab.training import job
from digitlab.training.local import run_locally
from digitlab.training.progress import Progress

ROOT = Path(__file__).parents[2]
STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
AFTER_TRAINING = ["score@pair", "evaluate", "plot@pair", "report"]


@cache
def imports_of(file):
    found = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("digitlab"):
            for parts in (f"{node.module}.{alias.name}".split(".") for alias in node.names):
                stems = [Path(ROOT, "src", *parts[:end]) for end in range(1, len(parts) + 1)]
                found |= {m for s in stems for m in (s / "__init__.py", s.with_suffix(".py"))}
    return {module for module in found if module.exists()}


def imported_files(file, found):
    """All of the project's code that a file can import, lazily or not."""
    for module in imports_of(file) - found:
        found.add(module)
        if module.parent.name != "digitlab":  # its exports load on first use
            imported_files(module, found)
    return found


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_lists_all_the_code_it_imports(name):
    deps = [ROOT / dep for dep in STAGES[name].get("do", STAGES[name])["deps"]]
    script = ROOT / f"stages/{name}.py"
    files = imported_files(script, {script})
    files = {file for file in files if file.stem != "__init__" or "\n\n" in file.read_text()}
    files.discard(ROOT / "src/digitlab/__init__.py")  # stages use none of its names
    assert len(files) > 5
    assert not [file for file in files if not any(map(file.is_relative_to, deps))]
    code = [dep for dep in deps if dep.is_relative_to(ROOT / "src")]
    assert all(any(file.is_relative_to(dep) for file in files) for dep in code), "and no other"


def test_imports_point_only_to_earlier_layers():
    layers = "core data pictures mixing readers ocr models training evaluation reporting"
    layers = [*layers.split(), "serving", "project", "experiments", "cli"]
    for index, layer in enumerate(layers):
        for file in (ROOT / "src/digitlab" / layer).rglob("*.py"):
            reached = {f.relative_to(ROOT).parts[2] for f in imported_files(file, set())}
            assert not reached & set(layers[index + 1 :]), file


def test_one_module_has_the_private_names_of_dvc_and_hydra():
    private = re.compile(r"^ *(from|import) (dvc(?!\.api)|hydra(?!\.errors))", re.MULTILINE)
    files = [file.name for file in (ROOT / "src").rglob("*.py") if private.search(file.read_text())]
    assert files == ["dvc_internals.py"]


def test_no_two_modules_share_a_name():
    names = [file.stem for file in (ROOT / "src").rglob("[!_]*.py")]
    assert len(names) == len(set(names)) > 50


def test_an_edit_to_a_figure_a_reader_or_a_plots_path_retrains_nothing(project):
    assert stages_run(project.run("dvc", "repro")) == []
    figure = project.folder / "plots/tasks/pair/pair_nb/confusion.png"
    before = figure.read_bytes()
    project.edit("src/digitlab/reporting/charts.py", '"Blues"', '"Greens"')
    project.edit("src/digitlab/readers/hints.py", "are equal", "are the same")
    for file in ("src/digitlab/project/outputs.py", "dvc.yaml"):
        project.edit(file, "plots/overview.png", "plots/front.png")
    rerun = stages_run(project.run("dvc", "repro"))
    assert rerun == ["validate", "rebuild_ex3", "ingest@cut", *AFTER_TRAINING]
    assert figure.read_bytes() != before and (project.folder / "plots/front.png").exists()


def test_an_edit_to_commands_experiments_or_serving_leaves_the_lock_valid(project):
    for file in ("cli/options.py", "experiments/gate.py", "serving/predict.py"):
        project.edit(f"src/digitlab/{file}", "\n\nfrom", "\n\n# Edited\nfrom")
    assert json.loads(project.run("dvc", "status", "--json")) == {}
    before = project.outputs()
    project.run("dvc", "repro", "--force", "--single-item", "plot@pair")
    assert project.outputs() == before  # nor does any output hold a hash of that code


def test_an_edit_in_custom_retrains_only_the_models_that_use_it(project):
    mine = "from sklearn.naive_bayes import BernoulliNB\nclass Mine(BernoulliNB): pass\n"
    (project.folder / "custom/mine.py").write_text(mine)
    project.set_models(mine={"task": "pair", "kind": "sklearn", "estimator": "custom.mine.Mine"})
    assert fits(project.run("dvc", "repro", "evaluate")) == ["mine"]
    project.commit()

    (project.folder / "custom/helper.py").write_text("")
    gate = "digitlab", "compare", "HEAD", "workspace", "--fail-if-worse"
    assert "scored before custom changed" in project.run(*gate, fails=True)
    alone = project.run("dvc", "repro", "--force", "--single-item", "train@mine", fails=True)
    assert "custom/ has changed since the stage validate ran" in alone
    assert fits(project.run("dvc", "repro", "train")) == ["mine"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": "x"}, "seed: 'x' is not allowed"), ({"headline": "no"}, "headline: there is no no")],
)
def test_a_late_stage_that_is_run_alone_names_a_bad_param(project, change, message):
    project.set_params(PARAMS | change)
    assert message in project.run("python", "-m", "stages.evaluate", fails=True)


def test_an_uncompiled_train_stage_writes_nothing(project):
    project.set_models(pair_mlp=MLP | {"epochs": 1})
    output = project.run("dvc", "repro", "train@pair_mlp", fails=True, NUMBA_DISABLE_JIT="1")
    assert "nothing was written, because NUMBA_DISABLE_JIT is set" in output
    assert [each.name for each in (project.folder / "data/models/pair").iterdir()] == ["pair_nb"]


def test_two_branches_that_change_different_models_merge_with_one_repro(project):
    def change(branch, old, new):
        project.run("git", "checkout", "--quiet", "-b", branch, "start")
        project.edit("params.yaml", old, new)
        project.run("dvc", "repro")
        project.commit()
        return project.json("metrics/summary.json")

    project.run("git", "tag", "start")
    theirs, ours = change("a", "alpha: 1.0", "alpha: 90.0"), change("b", "l2: 0.0", "l2: 0.125")
    assert "CONFLICT" in project.run("git", "merge", "a", fails=True)
    assert fits(project.run("dvc", "repro")) == []  # the run cache has both models
    project.run("git", "commit", "--all", "--no-edit")
    merged = project.json("metrics/summary.json")
    assert (merged["pair_nb"], merged["pair_mlp"]) == (theirs["pair_nb"], ours["pair_mlp"])

    # A project without our .gitattributes gets conflict markers, and advice that works.
    project.run("git", "reset", "--quiet", "--hard", "HEAD^")
    (project.folder / ".git/info/attributes").write_text("* merge=text\n")
    project.run("git", "merge", "a", fails=True)
    advice = re.search("Run `(.*?)`", project.run("digitlab", "compare", fails=True))[1]
    project.run("sh", "-c", advice)
    assert project.json("metrics/summary.json") == merged


def test_the_shipped_models_are_artifacts():
    pipeline, params = (YAML(typ="safe").load(ROOT / f) for f in ("dvc.yaml", "params.yaml"))
    paths = {name: artifact["path"] for name, artifact in pipeline["artifacts"].items()}
    assert paths == {n: f"data/models/{m['task']}/{n}" for n, m in params["models"].items()}


def test_an_experiment_retrains_and_redraws_one_model_and_shows_on_the_first_screen(project):
    changes = "models.pair_mlp.hidden=[50]", "models.pair_mlp.l2=1e-5"
    output = project.run("dvc", "exp", "run", "-n", "wider", "-S", changes[0], "-S", changes[1])
    assert stages_run(output) == ["validate", "train@pair_mlp", *AFTER_TRAINING]
    assert "pair_nb: unchanged" in output and "pair_mlp: unchanged" not in output
    assert (project.folder / "plots/tasks/pair/pair_nb/confusion.png").exists()
    model = load_model(project.folder / "data/models/pair/pair_mlp")
    assert (model.coef_.shape, model.l2) == ((50, 784), 1e-5)

    [show] = re.findall(r"show: .*\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text())
    table = project.run(*show.split())
    assert "wider" in table and "[50]" in table and max(map(len, table.splitlines())) <= 120
    header = project.run("dvc", "exp", "show").splitlines()[1][:80].split()
    assert header[2:6] == ["precision", "recall", "f1", "accuracy"]
    assert "pair_mlp.accuracy" in project.run("dvc", "metrics", "diff")
    plots = json.loads(project.run("dvc", "plots", "diff", "--json"))["data"]
    revisions = [
        {row["rev"] for row in plot["content"]["data"]["values"]} for [plot] in plots.values()
    ]
    assert revisions == [{"HEAD", "workspace"}] * 3


def test_the_saved_model_is_the_first_folds_and_gave_its_held_out_predictions(finished_project):
    data = finished_project.folder / "data"
    subset, split = Subset.open(data / "tasks/pair/subset"), Split.open(data / "tasks/pair/split")
    folder = data / "models/pair/pair_mlp"
    outcome, fitted = Outcome.open(folder), np.load(folder / "fitted.npz")["row"]
    assert sorted(outcome.row) == list(range(len(subset.data)))
    assert sorted([*fitted, *split.scored(0)]) == list(range(len(subset.data)))
    expected = load_model(folder).predict_proba(subset.data.images[split.scored(0)])
    np.testing.assert_allclose(outcome.probabilities[outcome.fold == 0], expected, atol=1e-7)


def test_outputs_do_not_depend_on_the_folder_or_the_cores(project):
    before = project.outputs()
    project.run("dvc", "repro", "--force", DIGITLAB_WORKERS="3", OMP_NUM_THREADS="3")
    assert project.outputs() == before
    assert project.run("git", "status", "--porcelain") == ""


@pytest.mark.slow
def test_adding_models_changes_no_other(project):
    before = project.outputs()
    svm = {"task": "pair", "kind": "sklearn", "estimator": "sklearn.svm.SVC", "arguments": {"C": 3}}
    constant = {"task": "pair", "kind": "sklearn", "estimator": "custom.mine.Eights"}
    (project.folder / "custom/mine.py").write_text(
        "class Eights:\n  def fit(self, X, y): pass\n  def predict(self, X): return [8] * len(X)\n"
    )
    project.set_models(svm=svm, constant=constant)
    assert "constant: it predicts one class only (8)" in project.run("dvc", "repro")
    scores = project.json("metrics/tasks/pair.json")["models"]["svm"]["scores"]
    assert (scores["auc"] > 0.95, scores["log_loss"]) == (True, None)
    assert all(project.outputs()[path] == before[path] for path in before if "/models/" in path)


def test_bad_data_settings_stop_the_run_before_any_training(project):
    absent = {"dataset": "cut", "subset": {"digits": [3, 11]}, "split": {}}
    project.set_params(PARAMS | {"seed": 1, "tasks": PARAMS["tasks"] | {"late": absent}})
    output = project.run("dvc", "repro", fails=True)
    assert "error: tasks.late.subset.digits: the data has no class 11" in output
    assert not [stage for stage in stages_run(output) if stage.startswith("train")]


def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_bytes(project, tmp_path):
    project.set_models(pair_mlp=MLP | {"epochs": 1000, "hidden": [100], "checkpoint_every": 100})
    (tmp_path / "kernels").symlink_to(cache_folder("kernels"))
    repro, cache = ("dvc", "repro", "train@pair_mlp"), {"DIGITLAB_CACHE": str(tmp_path)}
    with project.start(*repro, **cache) as run:
        while not list(tmp_path.glob("checkpoints/[0-9a-f]*")):
            assert run.poll() is None
            time.sleep(0.02)
        run.kill()
        run.stdout.read()  # ends only when the stage, which shares the pipe, has ended too
    assert not (project.folder / "data/models/pair/pair_mlp").exists()

    assert "resuming a fit after epoch" in project.run(*repro, **cache)
    resumed = project.outputs()
    assert "resuming" not in project.run(*repro, "--force", "--single-item", **cache)
    assert project.outputs() == resumed


def test_a_checkpoint_belongs_to_its_data_params_and_code(monkeypatch):
    first = job.Job(new_model("mlp", {}), np.arange(5), np.arange(2), True, "data")
    changes = [{}, {"data_fingerprint": "other"}, {"training_rows": np.arange(5)[::-1]}]
    changes += [{"model": new_model("mlp", settings)} for settings in ({"seed": 1}, {"l2": 1e-9})]
    files = {replace(first, **change).checkpoint for change in changes}
    monkeypatch.setattr(job, "source_digest", lambda *_: "edited")
    assert len({*files, replace(first).checkpoint}) == 6


def test_a_learner_without_checkpoints_has_no_code_hashed(monkeypatch, mnist):
    monkeypatch.delattr(job, "source_digest")
    work = job.Job(new_model("naive_bayes", {}), np.arange(50), np.arange(2), True, "data")
    [fit] = run_locally([work], job.Data(mnist.images, mnist.labels), 1, Progress("", 1, "fits"))
    assert fit.model and not fit.checkpoint
