"""Whatever happens during a sweep, it loses nothing of the user's, and mixes no two states."""

import hashlib
import random
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
from sweeping import file_in, names_in, state_of, yaml_in

from digitlab.project.pipeline.params import parse_yaml

EVENTS = ["SIGKILL", "SIGTERM", "SIGINT", "edit"]
FOLDS = "src/digitlab/training/folds.py"


class Variant:
    """One of two states of the params, the code and the data. Each gives other model bytes."""

    def __init__(self, project, mnist):
        self.project, self.mnist, self.number = project, mnist, 0

    def switch(self):
        old, self.number = self.number, 1 - self.number
        self.project.edit("params.yaml", f"epochs: {4 + old}", f"epochs: {4 + self.number}")
        words = "training rows", "rows for training"
        self.project.edit(FOLDS, words[old], words[self.number])
        rows = 1500 - 300 * self.number
        data = {"X": self.mnist.images[:rows], "y": self.mnist.labels[:rows]}
        np.savez(self.project.folder / "data/raw/cut.npz", **data)


def processes_in(folder):
    found = psutil.process_iter(["cwd", "status"])
    here = (each for each in found if (each.info["cwd"] or "").startswith(str(folder)))
    return [each for each in here if each.info["status"] != psutil.STATUS_ZOMBIE]


def results(project, name):
    stages = yaml_in(project, name, "dvc.lock")["stages"]
    return stages["train@pair_mlp"], file_in(project, name, "metrics/tasks/pair.json")


def experiments(project):
    return set(
        project.run("git", "for-each-ref", "--format=%(refname:lstrip=4)", "refs/exps").split()
    )


@pytest.mark.parametrize("sweeps", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_killing_interrupting_and_editing_lose_and_mix_nothing(project, mnist, tmp_path, sweeps):
    chance, variant = random.Random(sweeps), Variant(project, mnist)
    (project.folder / "notes.txt").write_text("staged")
    project.run("git", "add", "notes.txt")
    (project.folder / "notes.txt").write_text("staged, and then edited")

    def grid(number):
        rates = ",".join(f"0.0{number + 100}{point}" for point in range(1, 7))
        return "digitlab", "sweep", f"models.pair_mlp.l2={rates}"

    start = time.monotonic()
    project.run(*grid(sweeps))
    usual = time.monotonic() - start

    for number in range(sweeps):
        event, known, expected = (
            EVENTS[number % len(EVENTS)],
            experiments(project),
            state_of(project),
        )
        with project.start(*grid(number)) as sweep:
            if event == "edit":  # edits before the first point are rightly taken in, whole or not
                assert "1/6" in sweep.stdout.readline()
                time.sleep(chance.uniform(0, usual / 8))
                variant.switch()
                expected = state_of(project)
            else:
                time.sleep(chance.uniform(0.1, 1) * usual)
                sweep.send_signal(getattr(signal, event))
            output = sweep.communicate(timeout=300)[0]
        assert event != "edit" or sweep.returncode == 0, output
        assert "Traceback" not in output, output
        deadline = time.monotonic() + 20
        while left := processes_in(project.folder):
            assert time.monotonic() < deadline, left
            time.sleep(0.05)
        assert state_of(project) == expected

        # What it recorded must be what an undisturbed sweep of the state at its start makes.
        recorded = {name: results(project, name) for name in experiments(project) - known}
        if event == "edit":
            variant.switch()
        if number % 8 < 4 and event != "edit":  # go on from there
            output = project.run(*grid(number))
            assert output.count("already done") == len(recorded)
        reference = type(project)(tmp_path / "reference")
        copy_without_results(project, reference)
        names = names_in(reference.run(*grid(number)))
        assert recorded == {name: results(reference, name) for name in recorded}
        assert set(recorded) <= set(names) and (event != "edit" or len(recorded) == 6)
        if chance.random() < 0.5:
            variant.switch()

    project.run(*grid(sweeps))
    assert not list((project.folder / ".dvc/tmp/sweeps").iterdir())
    project.run("git", "fsck", "--no-dangling")
    assert not list((project.folder / ".git").rglob("*.lock"))
    for file in (project.folder / ".dvc/cache/files/md5").glob("*/*"):
        assert hashlib.md5(file.read_bytes()).hexdigest() == file.parent.name + file.stem
    for file in (project.folder / ".dvc/cache/runs").glob("*/*/*"):
        assert parse_yaml(file.read_bytes(), file)["outs"]


def copy_without_results(project, copy):
    shutil.rmtree(copy.folder, ignore_errors=True)
    shutil.copytree(
        project.folder, copy.folder, ignore=shutil.ignore_patterns("exps", "runs", "tmp")
    )


def test_a_kill_ends_a_stage_of_the_users_and_leaves_no_files(project):
    stage = "\n  slow:\n    cmd: python -c \"open('started', 'w'); import time; time.sleep(600)\"\n"
    project.edit("dvc.yaml", "\nmetrics:", f"{stage}\nmetrics:")
    scratch = project.folder / ".dvc/tmp/sweeps"
    with project.start("digitlab", "sweep", "models.pair_nb.alpha=2") as sweep:
        while not list(scratch.glob("*/*/copy/started")):
            assert sweep.poll() is None, sweep.stdout.read()
            time.sleep(0.1)
        running = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
    deadline = time.monotonic() + 20
    while left := processes_in(project.folder):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)
    assert len(running) >= 2
    assert sum(file.stat().st_size for file in scratch.rglob("*") if file.is_file()) < 100_000


def test_data_at_an_absolute_path_that_changes_is_not_recorded(project, mnist, tmp_path):
    file = tmp_path / "outside.npz"
    np.savez(file, X=mnist.images[:900], y=mnist.labels[:900])
    project.edit("params.yaml", "data/raw/cut.npz", str(file))
    touch = f"    open({str(file)!r}, 'ab').write(b' ')\n"  # as if someone saved it just then
    project.edit("stages/ingest.py", "    count, height", f"{touch}    count, height")
    output = project.run("digitlab", "sweep", "models.pair_nb.alpha=2,3", fails=True)
    assert f"{file} changed meanwhile" in output and not experiments(project)
