"""docs/overfitting.md and docs/rare-classes.md, step by step, in the small project."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from project import PARAMS
from sweeping import names_in

import digitlab
from digitlab.project.pipeline.yaml_parser import parse_yaml

ROOT = Path(__file__).parents[2]
MNIST = ROOT / "data/raw/mnist"


def steps_of(project, page):
    """Add the page's entries to the params, and return its text and its shell scripts."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    entries = parse_yaml(re.search(r"```yaml\n(.*?)```", text, re.S)[1], page)
    entries.setdefault("datasets", {"mnist": {"path": str(MNIST)}})
    project.set_params(PARAMS | {key: PARAMS[key] | entries[key] for key in entries})
    scripts = re.findall(r"```sh\n(.*?)```", text, re.S)
    return text, [script.replace("data/raw/mnist", str(MNIST)) for script in scripts]


@pytest.mark.filterwarnings("ignore:.*not shown")  # --only leaves the other task for later
def test_a_thousand_rows_are_over_fitted_shown_so_and_cured(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    _, scripts = steps_of(project, "overfitting.md")
    sweeps = (digitlab.results(*names_in(project.run("sh", "-ec", each))) for each in scripts)
    penalty, rows, cure = (each[each.model == "big"] for each in sweeps)

    assert penalty.train_accuracy.iloc[0] == 1 and 0.88 < penalty.accuracy.iloc[0] < 0.91
    assert penalty.train_accuracy.iloc[-1] < 0.9 and penalty.accuracy.max() < 0.91
    assert rows.accuracy.is_monotonic_increasing and (rows.train_accuracy > 0.99).all()
    assert cure.accuracy.max() > 0.95
    assert Path("plots/penalty.png").exists() and Path("plots/rows.png").exists()


def test_a_rare_class_is_taken_to_a_shipped_model_with_a_threshold(project, mnist):
    text, (make, repro, ship) = steps_of(project, "rare-classes.md")
    project.run("sh", "-ec", make + repro)
    results = project.json("metrics/tasks/rare.json")["models"]["finder"]
    assert results["scores"]["accuracy"] > 0.98 > 0.7 > results["scores"]["recall"]
    shown = re.findall(r"^\| (\w+) ([\d.]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", text, re.M)
    stored = {(each["wanted"], each["at_least"]): each for each in results["thresholds"]}
    assert len(shown) >= 3
    for wanted, at_least, *figures in shown:
        found = [stored[wanted, float(at_least)][k] for k in ("threshold", "precision", "recall")]
        assert list(map(float, figures)) == pytest.approx(found, rel=0.05)

    sweep, rest = ship.split("\n", 1)
    output = project.run("sh", "-ec", sweep)
    assert float(re.search(r"\) recall ([\d.]+)", output)[1]) >= 0.9
    assert "On the sealed rows" in project.run("sh", "-ec", rest.replace("NAME", *names_in(output)))

    unseen = mnist.images[mnist.labels == 8][-500:]
    model = digitlab.load_model(project.folder / "data/models/rare/finder")
    assert (
        np.mean(model.predict(unseen) == 8) > 0.8 > np.mean(model.predict_proba(unseen)[:, 1] > 0.5)
    )
    session = onnxruntime.InferenceSession(project.folder / "finder.onnx")
    labels = session.run(None, {"pixels": np.float32(unseen / 255).reshape(len(unseen), -1)})[0]
    assert np.mean(labels == model.predict(unseen)) > 0.995
