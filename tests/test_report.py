"""The report of a dataset with awkward class names and oblong images, in a real browser."""

import os
import re
import shutil
import subprocess

import pytest
from PIL import Image
from project import MLP, PARAMS

NAMES = {3: "<img src=x onerror=alert(1)>", 8: "=$a|b$ 三", 5: "five"}
PROBE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument;
  const broken = [...page.images].filter(image => !image.naturalWidth).length;
  const spill = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  const asText = page.body.innerText.includes("<img src=x");
  document.title = `${page.images.length} ${broken} ${spill} ${asText}`;
}</script><iframe src="report.html" width="%d"></iframe>"""


def test_any_names_and_sizes_reach_the_report_as_text(project, mnist, tmp_path):
    for row in range(700):
        if name := NAMES.get(mnist.labels[row]):
            (tmp_path / "own" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mnist.images[row, :, 4:23]).save(tmp_path / "own" / name / f"{row}.png")
    task = {"dataset": "own", "subset": {}, "split": {"method": "holdout"}}
    models = {"pair_mlp": MLP | {"deskew": True}, "ova": {"task": "pair", "kind": "ova"}}
    own = {"datasets": {"own": {"path": str(tmp_path / "own")}}, "tasks": {"pair": task}}
    project.set_params(PARAMS | own | {"models": models})
    project.run("dvc", "repro")
    assert ",'=$a|b$ 三," in (project.folder / "metrics/tables/classes.csv").read_text()
    assert "<img src=x" not in (project.folder / "plots/report.html").read_text()

    if not (browser := shutil.which("google-chrome") or shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    shutil.copy(project.folder / "plots/report.html", tmp_path)  # alone, it must still be whole
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom "
    flags += "no-sandbox" if os.geteuid() == 0 else ""
    for width in (375, 1280):
        (tmp_path / "probe.html").write_text(PROBE % width)
        command = [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={tmp_path}/p",
        ]
        page = subprocess.check_output(
            [*command, (tmp_path / "probe.html").as_uri()], text=True, timeout=60
        )
        images, *found = re.search("<title>(.*)</title>", page)[1].split()
        assert int(images) > 11
        assert found == ["0", "0", "true"]
