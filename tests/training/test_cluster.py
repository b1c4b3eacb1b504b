"""Training on a real Dask scheduler and workers, all on loopback."""

import os
import socket
import sys
import time

import pytest
from project import MLP, PARAMS

TRAIN = sys.executable, "-m", "stages.train", "pair_mlp"


def model_bytes(project):
    return {
        f.name: f.read_bytes() for f in (project.folder / "data/models/pair/pair_mlp").iterdir()
    }


def test_a_cluster_gives_the_local_bytes_even_if_a_worker_dies(project, cluster):
    address, client, workers = cluster
    project.set_models(pair_mlp=MLP | {"members": 2, "epochs": 400, "hidden": [100]})
    project.run(*TRAIN)
    local = model_bytes(project)

    with project.start(*TRAIN, DIGITLAB_SCHEDULER=address) as run:
        while not all(client.processing().values()):
            assert run.poll() is None, run.stdout.read()
            time.sleep(0.01)
        workers[0].kill()
        output = run.communicate()[0]
    assert run.returncode == 0, output
    assert model_bytes(project) == local


@pytest.mark.slow
def test_a_lone_fit_outlives_its_worker_after_dask_has_dropped_spare_copies(project, cluster):
    address, client, workers = cluster
    lone = PARAMS["tasks"]["pair"] | {"split": {"method": "holdout"}}
    model = MLP | {"epochs": 3000, "hidden": [200], "checkpoint_every": 10**6}
    project.set_params(PARAMS | {"tasks": {"pair": lone}, "models": {"pair_mlp": model}})
    project.run("dvc", "repro", "split@pair")
    with project.start(*TRAIN, DIGITLAB_SCHEDULER=address) as run:
        while not (busy := [w for w, keys in client.processing().items() if "_run" in str(keys)]):
            assert run.poll() is None, run.stdout.read()
            time.sleep(0.01)
        time.sleep(0.3)
        client.amm.run_once()  # as it does by itself every two seconds
        while any(len(holders) > 1 for holders in client.who_has().values()):
            client.amm.run_once()
        [pid] = client.run(os.getpid, workers=busy).values()
        assert run.poll() is None
        next(worker for worker in workers if worker.pid == pid).kill()
        output = run.communicate()[0]
    assert run.returncode == 0, output


def test_workers_with_other_code_are_refused(project, cluster):
    project.run(*TRAIN, DIGITLAB_SCHEDULER=cluster[0])
    project.edit("src/digitlab/models/neural/optimizers.py", "WARM_UP = 0.15", "WARM_UP = 0.25")
    assert "a worker has other code" in project.run(
        *TRAIN, fails=True, DIGITLAB_SCHEDULER=cluster[0]
    )


def test_an_absent_scheduler_is_a_clear_error(project):
    with socket.socket() as ours:  # a port that we hold, and do not listen on
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        output = project.run(*TRAIN, fails=True, DIGITLAB_SCHEDULER=address)
    assert f"no scheduler answers at {address}" in output
