"""Unusual projects give the same bytes in a sweep as under `dvc exp run`."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from project import Project
from ruamel.yaml import YAML
from sweeping import file_in, names_in, state_of, yaml_in

from digitlab.project.dvc_internals import set_params
from digitlab.project.pipeline.yaml_parser import parse_yaml


@pytest.fixture
def outside(tmp_path, mnist):
    """A user's own scans, far from the project, and a web server on loopback that has them too."""
    (folder := tmp_path / "their scans").mkdir()
    np.savez(folder / "scans.npz", X=mnist.images[2000:2300], y=mnist.labels[2000:2300])

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("ETag", f'"{(folder / "scans.npz").stat().st_size}"')
            super().end_headers()

    handler = partial(Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}/scans.npz")
        server.shutdown()


def update(file, section, **entries):
    content = YAML().load(file)
    content[section].update(entries)
    YAML().dump(content, file)


def add_stage(project, name, **definition):
    update(project.folder / "dvc.yaml", "stages", **{name: definition})


def add_dataset(project, name, path):
    update(project.folder / "params.yaml", "datasets", **{name: {"path": path}})


def add_estimator(project, name, estimator):
    entry = {"task": "pair", "kind": "sklearn", "estimator": estimator}
    update(project.folder / "params.yaml", "models", **{name: entry})


def estimator(start, alpha):
    return (
        f"from sklearn.naive_bayes import BernoulliNB\n{start}\n"
        "class Mine(BernoulliNB):\n"
        "    def fit(self, X, y):\n"
        f"        self.alpha = {alpha}\n"
        "        return super().fit(X, y)\n"
    )


def an_output_that_is_a_symbolic_link(project, outside):
    command = f"ln -s '{outside.folder}' data/raw/linked"
    add_stage(project, "link", cmd=command, outs=["data/raw/linked"])
    add_dataset(project, "linked", "data/raw/linked")


def an_output_of_hard_links(project, outside):
    command = f"cp -al '{outside.folder}' data/raw/hard"
    add_stage(project, "hard", cmd=command, outs=["data/raw/hard"])
    add_dataset(project, "hard", "data/raw/hard")


def a_dep_that_is_a_url(project, outside):
    fetch = f"import urllib.request as r; r.urlretrieve('{outside.url}', 'data/raw/web.npz')"
    command = f'python -c "{fetch}"'
    add_stage(project, "fetch", cmd=command, deps=[outside.url], outs=["data/raw/web.npz"])
    add_dataset(project, "web", "data/raw/web.npz")


def a_dataset_of_a_second_pipeline(project, _):
    (project.folder / "prepare").mkdir()
    stage = {"cmd": "cp ../data/raw/cut.npz ../data/raw/second.npz"}
    stage |= {"deps": ["../data/raw/cut.npz"], "outs": ["../data/raw/second.npz"]}
    YAML().dump({"stages": {"copy": stage}}, project.folder / "prepare/dvc.yaml")
    add_dataset(project, "second", "data/raw/second.npz")


def a_stage_that_reads_predictions(project, _):
    script = "import digitlab; digitlab.predictions('pair_nb').to_csv('data/answers.csv')"
    deps, outs = ["data/models/pair/pair_nb"], ["data/answers.csv"]
    add_stage(project, "answers", cmd=f'python -c "{script}"', deps=deps, outs=outs)


def a_frozen_stage(project, _):
    stage = {"cmd": "cp params.yaml data/first.yaml", "deps": ["params.yaml"]}
    add_stage(project, "first", **stage, outs=["data/first.yaml"])
    project.run("dvc", "repro", "first")
    add_stage(project, "first", **stage, outs=["data/first.yaml"], frozen=True)


def a_generator_in_an_estimators_module(project, _):
    start = "import numpy\nRANDOM = numpy.random.default_rng(0)"
    (project.folder / "custom/drawing.py").write_text(estimator(start, "100 * RANDOM.random()"))
    add_estimator(project, "drawing", "custom.drawing.Mine")


def a_generator_in_the_training_code(project, _):
    file = project.folder / "src/digitlab/training/folds.py"
    project.edit(file, '"fitted_on": fitted_on', '"fitted_on": f"{fitted_on} {RANDOM.random()}"')
    file.write_text(f"{file.read_text()}\nRANDOM = np.random.default_rng(0)\n")


def a_submodule_in_custom(project, outside):
    (library := Project(outside.folder.with_name("library"))).folder.mkdir()
    (library.folder / "shared.py").write_text(estimator("", 7))
    library.run("git", "init", "--quiet")
    library.run("git", "add", "shared.py")
    library.run("git", "-c", "user.name=T", "-c", "user.email=t@example.org", "commit", "-m", "A")
    add = "submodule", "add", str(library.folder), "custom/library"
    project.run("git", "-c", "protocol.file.allow=always", *add)
    project.run("git", "commit", "--message", "A submodule", ".gitmodules", "custom/library")
    add_estimator(project, "shared", "custom.library.shared.Mine")


def an_ignored_file_in_custom(project, _):
    (project.folder / "custom/.gitignore").write_text("alpha.txt\n")
    (project.folder / "custom/alpha.txt").write_text("33")
    (project.folder / "custom/reading.py").write_text(
        estimator("", "float(open('custom/alpha.txt').read())")
    )
    add_estimator(project, "reading", "custom.reading.Mine")


def an_edit_that_git_is_told_to_overlook(project, _):
    project.run("git", "update-index", "--assume-unchanged", "stages/train.py")
    project.edit("stages/train.py", "params.seed", "params.seed + 1")


def a_file_saved_with_crlf(project, _):
    file = project.folder / "stages/score.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))


def data_that_no_stage_lists(project, _):
    (project.folder / "data/raw/alpha.txt").write_text("44")
    project.run("dvc", "add", "data/raw/alpha.txt")
    alpha = "sum(float(open(name).read()) for name in glob.glob('data/raw/*.txt')) + 1"
    (project.folder / "custom/peeking.py").write_text(estimator("import glob", alpha))
    add_estimator(project, "peeking", "custom.peeking.Mine")
    command = "cat data/raw/*.txt > data/peeked; true"
    add_stage(project, "peek", cmd=command, deps=["params.yaml"], outs=["data/peeked"])


def pictures_that_dvc_ignores(project, outside):
    scans = np.load(outside.folder / "scans.npz")
    for index, (image, label) in enumerate(zip(scans["X"][:40], scans["y"], strict=False)):
        (folder := project.folder / f"data/raw/pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{'draft' * (index % 2)}{index}.png")
    project.edit(".dvcignore", "Thumbs.db", "Thumbs.db\ndraft*.png")
    project.run("dvc", "add", "data/raw/pictures")
    add_dataset(project, "pictures", "data/raw/pictures")


def a_tracked_link_to_data_elsewhere(project, outside):
    (project.folder / "far.npz").symlink_to(outside.folder / "scans.npz")
    project.run("git", "add", "far.npz")
    add_dataset(project, "far", "far.npz")


def a_log_that_grows_among_the_plots(project, _):
    (project.folder / "plots/history.txt").write_text("earlier runs\n")
    command, outs = (
        "wc -c metrics/summary.json >> plots/history.txt",
        [{"plots/history.txt": {"persist": True}}],
    )
    add_stage(project, "history", cmd=command, deps=["metrics/summary.json"], outs=outs)
    project.run("dvc", "repro", "--single-item", "history")


def a_lock_with_datasets(project, outside):
    name = {"name": "scans", "url": outside.folder.as_posix(), "type": "url"}
    lock = YAML().load(project.folder / "dvc.lock")
    lock["datasets"] = [name | {"meta": {"isdir": True}, "files": []}]
    YAML().dump(lock, project.folder / "dvc.lock")


PECULIARITIES = [
    a_frozen_stage,
    a_log_that_grows_among_the_plots,
    an_output_that_is_a_symbolic_link,
    an_output_of_hard_links,
    a_dep_that_is_a_url,
    a_dataset_of_a_second_pipeline,
    a_stage_that_reads_predictions,
    a_generator_in_an_estimators_module,
    a_generator_in_the_training_code,
    an_ignored_file_in_custom,
    a_file_saved_with_crlf,
    data_that_no_stage_lists,
    pictures_that_dvc_ignores,
    a_tracked_link_to_data_elsewhere,
    a_lock_with_datasets,
]
# `dvc exp run` itself fails on the first, and discards the second. Here `dvc repro` is the judge.
BEYOND_EXP_RUN = [a_submodule_in_custom, an_edit_that_git_is_told_to_overlook]
EACH = [*PECULIARITIES, *BEYOND_EXP_RUN]


def without_figures(lock):
    stages = lock["stages"].items()
    return lock | {"stages": {k: v for k, v in stages if not re.match("plot@|report", k)}}


@pytest.mark.parametrize(
    "peculiarities",
    [
        pytest.param(PECULIARITIES, id="all at once"),
        pytest.param(BEYOND_EXP_RUN, id="those beyond exp run"),
        *(pytest.param([each], id=each.__name__, marks=pytest.mark.slow) for each in EACH),
    ],
)
def test_a_sweep_gives_the_bytes_of_dvc_exp_run(project, outside, tmp_path, peculiarities):
    for peculiarity in peculiarities:
        peculiarity(project, outside)
    plain = Project(shutil.copytree(project.folder, tmp_path / "plain", symlinks=True))
    scans = outside.folder / "scans.npz"
    before = state_of(project), scans.read_bytes(), scans.stat().st_mode

    # With one worker, the second point runs where the first has run.
    output = project.run("digitlab", "sweep", "tasks.pair.split.folds=4,2", DIGITLAB_WORKERS="1")
    assert (state_of(project), scans.read_bytes(), scans.stat().st_mode) == before
    if peculiarities[0] in BEYOND_EXP_RUN:
        set_params(plain.folder / "params.yaml", ["tasks.pair.split.folds=2"])
        plain.run("dvc", "repro", DIGITLAB_WORKERS="1")
    else:
        plain.run("dvc", "exp", "run", "-S", "tasks.pair.split.folds=2", DIGITLAB_WORKERS="1")

    name = names_in(output)[-1]
    for lock in plain.folder.glob("**/dvc.lock"):
        ours = yaml_in(project, name, lock.relative_to(plain.folder))
        assert without_figures(ours) == without_figures(parse_yaml(lock.read_bytes(), lock))
    for file in (Path("params.yaml"), Path("metrics/tasks/pair.json")):
        assert file_in(project, name, file) == (plain.folder / file).read_text()
    for path, md5 in plain.outputs().items():
        if not path.startswith("plots/"):
            assert (project.folder / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).exists(), path


def test_an_uncompiled_sweep_records_and_caches_no_model(project):
    sweep = "digitlab", "sweep", "models.pair_mlp.epochs=1"
    runs = set(project.folder.glob(".dvc/cache/runs/*/*"))
    assert "NUMBA_DISABLE_JIT is set" in project.run(*sweep, fails=True, NUMBA_DISABLE_JIT="1")
    assert set(project.folder.glob(".dvc/cache/runs/*/*")) == runs
    assert not project.run("git", "for-each-ref", "refs/exps")


def test_no_point_loses_its_models_to_a_dvc_gc_during_the_sweep(project):
    # The last point's train stage runs `dvc gc` in the user's project, so it is sure to be midway.
    collect = f"subprocess.check_call('dvc gc -wf'.split(), cwd={str(project.folder)!r})"
    hook = f"    import subprocess\n    model.written.get('alpha') == 4 and {collect}\n"
    project.edit("stages/train.py", "    subset = ", f"{hook}    subset = ")
    sweep = "digitlab", "sweep", "models.pair_nb.alpha=2,3,4"
    names = names_in(project.run(*sweep, DIGITLAB_WORKERS="1"))
    assert project.run(*sweep).count("already done") == len(names) == 3


@pytest.mark.parametrize(
    ("commands", "remedy"),
    [
        ([("config", "hydra.enabled", "true")], "dvc config --unset hydra.enabled"),
        (
            [("import-url", "data/raw/cut.npz", "custom/a.npz"), ("unfreeze", "custom/a.npz.dvc")],
            "dvc freeze custom/a.npz.dvc",
        ),
    ],
)
def test_what_a_sweep_cannot_do_as_dvc_does_is_refused(project, commands, remedy):
    for command in commands:
        project.run("dvc", *command)
    assert remedy in project.run("digitlab", "sweep", "models.pair_nb.alpha=2", fails=True)


def test_an_absolute_path_into_the_project_is_read_in_place_unless_a_stage_writes_it(project):
    shutil.copy(project.folder / "data/raw/cut.npz", mine := project.folder / "data/raw/mine.npz")
    sweep = "digitlab", "sweep", f"datasets.cut.path='{mine}'"
    [name] = names_in(project.run(*sweep))
    assert yaml_in(project, name, "metrics/summary.json") == project.json("metrics/summary.json")
    add_stage(
        project, "make", cmd="cp data/raw/cut.npz data/raw/mine.npz", outs=["data/raw/mine.npz"]
    )
    assert "Name it by its path from the project's folder" in project.run(*sweep, fails=True)


def test_a_custom_folder_that_is_a_link_stays_one(project):
    project.run("git", "mv", "custom", "library")
    (project.folder / "custom").symlink_to("library")
    project.commit()
    [name] = names_in(project.run("digitlab", "sweep", "models.pair_nb.alpha=2"))
    assert file_in(project, name, "custom") == "library"


def test_a_system_without_fork_gets_the_same_point(project):
    project.edit("src/digitlab/experiments/engine/worker_process.py", '== "linux"', '== "none"')
    shutil.rmtree(project.folder / ".dvc/cache")  # so that every stage runs
    [same] = names_in(project.run("digitlab", "sweep", "models.pair_nb.alpha=1.0"))
    assert yaml_in(project, same, "metrics/summary.json") == project.json("metrics/summary.json")
