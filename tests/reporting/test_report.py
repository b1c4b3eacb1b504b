"""The report and its figures."""

import numpy as np
import pytest
from browser import check_page
from PIL import Image
from project import MLP, PARAMS

from digitlab.models.exhibits import Curves
from digitlab.reporting import charts

NAMES = {3: "<img src=x onerror=alert(1)>", 8: "=$a|b$ 三", 5: "five"}


def test_any_names_and_sizes_reach_the_report_as_text(project, mnist, tmp_path):
    for row in range(700):
        if name := NAMES.get(mnist.labels[row]):
            (tmp_path / "own" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(255 - mnist.images[row, :, 4:23]).save(
                tmp_path / "own" / name / f"{row}.png"
            )
    first = min((tmp_path / "own/five").iterdir())
    first.with_name("copy.png").write_bytes(first.read_bytes())
    task = {"dataset": "own", "split": {"method": "holdout", "folds": 7}}
    models = {
        "pair_mlp": MLP | {"deskew": True, "seeds": 3},
        "ova": {"task": "pair", "kind": "ova", "learning_rate": 0.123},
    }
    own = {"datasets": {"own": {"path": str(tmp_path / "own")}}, "tasks": {"pair": task}}
    project.set_params(PARAMS | own | {"models": models})
    assert "3 of 3 fits done, training loss" in project.run("dvc", "repro")
    assert ",'=$a|b$ 三," in (project.folder / "metrics/tables/classes.csv").read_text()
    html = (project.folder / "plots/report.html").read_text(encoding="utf-8")
    results = project.json("metrics/tasks/pair.json")
    best = max(models, key=lambda name: results["models"][name]["scores"]["accuracy"])
    assert html.count(">best<") == 1 and f'>{best}</a> <span class="mark">best<' in html
    assert "Exact copies: 1 image repeats another" in html
    assert results["reading"] and all(note[:20] in html for note in results["reading"])
    assert "means of 3 seeds" in html and "one seed" not in html
    assert "<dt>epochs" in html and "<dt>folds" not in html and "0.123<" not in html
    assert html.count(": mistakes") == 2
    check_page(html, tmp_path, 11)


def test_curves_mark_the_final_score_beside_the_training_accuracy():
    flattering = Curves("accuracy", "epoch", {"training": np.array([0.9, 0.98, 0.99])})
    figure = charts.training_curves("net", [[flattering]], {"accuracy": ("final", 0.49)})
    [axes] = figure.axes
    assert axes.lines[-1].get_xydata() == pytest.approx(np.array([[3, 0.49]]))
    assert axes.get_ylim()[0] < 0.49
