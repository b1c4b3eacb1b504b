import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from project import Project

import digitlab

ROOT = Path(__file__).parents[1]
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "finished_project" in item.fixturenames:
            item.add_marker("project")


@pytest.fixture(scope="session")
def mnist():
    return digitlab.load_dataset(ROOT / "data/raw/mnist")


@pytest.fixture(scope="session")
def ex3(mnist):
    """ex3data as the course has it, (5000, 400) float64 unrolled by column, with true digits."""
    from digitlab.readers.ex3 import rebuild

    features, labels = rebuild(mnist)
    return features, labels % 10


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory, mnist):
    """A project that has been run and committed. Tests only read it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with FileLock(shared / "finished.lock"):
        if not (shared / "finished/plots/report.html").exists():
            project = Project.create(shared / "finished", mnist)
            project.run("dvc", "repro")
            project.commit()
    return Project(shared / "finished")


@pytest.fixture
def project(finished_project, tmp_path):
    """A copy to work in, in a folder with a space in its name."""
    return Project(shutil.copytree(finished_project.folder, tmp_path / "my project"))


@pytest.fixture
def cluster(project, tmp_path):
    """The scheduler's address, a client and two workers that run the project's code."""
    from distributed import Client  # slow, and few tests need it

    with ExitStack() as stack:

        def start(*arguments):
            shared = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            shared += "--scheduler-file", str(tmp_path / "scheduler.json")
            process = stack.enter_context(
                project.start("dask", *arguments, *shared, PYTHONPATH="src")
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=tmp_path / "scheduler.json", timeout=60))
        client.wait_for_workers(2, timeout=60)
        yield client.scheduler.address, client, workers
