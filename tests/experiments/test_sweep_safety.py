"""Whatever happens during a sweep, it loses nothing of the user's, and mixes no two states."""

import hashlib
import io
import random
import shutil
import signal
import time

import numpy as np
import psutil
import pytest
from sweeping import state_of

from digitlab.project.pipeline.yaml_parser import parse_yaml

SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, None]
SWEEP = "digitlab", "sweep", "models.pair_mlp.l2=0.001,0.002,0.003,0.004,0.005,0.006"


class Edits:
    """The params, the code and the data each have two versions, which give other model bytes."""

    def __init__(self, project, mnist):
        def versions(path, old, new):
            text = (project.folder / path).read_bytes()
            assert old in text
            return project.folder / path, [text, text.replace(old, new)]

        np.savez(smaller := io.BytesIO(), X=mnist.images[:1200], y=mnist.labels[:1200])
        data = project.folder / "data/raw/cut.npz"
        self.files = [
            versions("params.yaml", b"epochs: 4", b"epochs: 5"),
            versions("src/digitlab/training/folds.py", b'"fitted_on"', b'"fitted on"'),
            (data, [data.read_bytes(), smaller.getvalue()]),
        ]
        self.state, self.draft = (0, 0, 0), project.folder.parent / "draft"

    def set(self, state):
        for (file, versions), old, new in zip(self.files, self.state, state, strict=True):
            if old != new:
                self.draft.write_bytes(versions[new])
                self.draft.replace(file)
        self.state = state


def wait_until_no_process_is_in(folder):
    deadline = time.monotonic() + 300
    while left := [
        each
        for each in psutil.process_iter(["cwd"])
        if (each.info["cwd"] or "").startswith(str(folder))
    ]:
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


def experiments(project):
    """Each one's tree, which holds its params, code, scores and the hashes of all else."""
    listing = project.run("git", "for-each-ref", "--format=%(refname) %(tree)", "refs/exps")
    return dict(line.split() for line in listing.splitlines())


def check_and_empty_the_stores(project):
    project.run("git", "fsck", "--no-dangling")
    assert not list((project.folder / ".git").rglob("*.lock"))
    for file in (project.folder / ".dvc/cache/files/md5").glob("*/" + "?" * 30):
        assert hashlib.md5(file.read_bytes()).hexdigest() == file.parent.name + file.name
    for file in (project.folder / ".dvc/cache/runs").glob("*/*/" + "?" * 64):
        assert parse_yaml(file.read_bytes(), file)["outs"]
    for folder in (".git/refs/exps", ".dvc/cache"):
        shutil.rmtree(project.folder / folder, ignore_errors=True)


@pytest.mark.parametrize("sweeps", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_killing_interrupting_and_editing_lose_and_mix_nothing(project, mnist, sweeps):
    chance, edits, undisturbed = random.Random(sweeps), Edits(project, mnist), {}
    (project.folder / "notes.txt").write_text("staged")
    project.run("git", "add", "notes.txt")
    (project.folder / "notes.txt").write_text("staged, and then edited")

    def expected_in(state):
        if state not in undisturbed:
            edits.set(state)
            check_and_empty_the_stores(project)
            project.run(*SWEEP)
            undisturbed[state] = experiments(project)
            assert not list((project.folder / ".dvc/tmp/sweeps").iterdir())
        return undisturbed[state]

    start = time.monotonic()
    expected_in(edits.state)
    usual, cut_short = time.monotonic() - start, 0
    for number in range(sweeps):
        ending, old = SIGNALS[number % len(SIGNALS)], edits.state
        which = chance.randrange(3) if sweeps > 4 else 0  # each new state costs a sweep
        new = tuple(version ^ (index == which) for index, version in enumerate(old))
        either = expected_in(old), expected_in(new)
        edits.set(old)
        check_and_empty_the_stores(project)

        files = state_of(project)
        edit_at, end_at = sorted(chance.uniform(0, usual) for _ in range(2))
        with project.start(*SWEEP) as sweep:
            time.sleep(edit_at)
            edits.set(new)
            file, versions = edits.files[which]
            files[file] = versions[new[which]], file.stat().st_mtime_ns
            time.sleep(end_at - edit_at)
            if ending:
                sweep.send_signal(ending)
            output = sweep.communicate(timeout=300)[0]
        wait_until_no_process_is_in(project.folder)

        assert state_of(project) == files
        assert "experiments/" not in output, output  # no traceback, once Python is up
        recorded = experiments(project)
        assert any(recorded.items() <= each.items() for each in either), output
        assert ending or (sweep.returncode == 0 and recorded in either), output
        cut_short += len(recorded) < 6
        if number % 5 == 0:
            output = project.run(*SWEEP)
            assert output.count("already done") == len(recorded.items() & either[1].items())
            assert either[1].items() <= experiments(project).items()
            assert not list((project.folder / ".dvc/tmp/sweeps").iterdir())
    check_and_empty_the_stores(project)
    print(f"{cut_short} of {sweeps} sweeps were cut short")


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
    wait_until_no_process_is_in(project.folder)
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
