"""Time the default pipeline on MNIST and on ten times MNIST: python -m benchmarks.scale"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks import data
from digitlab.project.programs import dvc
from digitlab.project.scaffold import make_project


def write_idx(file, array):
    """Write an array of bytes in MNIST's own file format."""
    with file.open("wb") as out:
        out.write(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes())
        array.astype(np.uint8).tofile(out)


def write_copies(folder, copies):
    """Write this many copies of MNIST, each shifted in its own way so that no images are equal."""
    folder.mkdir()
    shifts = list(product((0, 1, -1, 2), (0, 1, -1)))[:copies]
    arrays = data.arrays("mnist")
    for part, images, labels in (("train", *arrays[:2]), ("t10k", *arrays[2:])):
        shifted = np.concatenate([np.roll(images, shift, (1, 2)) for shift in shifts])
        write_idx(folder / f"{part}-images-idx3-ubyte", shifted)
        write_idx(folder / f"{part}-labels-idx1-ubyte", np.tile(labels, copies))


def seconds_and_gigabytes(project):
    """Run `dvc repro`. Return its time and its processes' peak memory, mapped files included."""
    start, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(dvc, "repro", folder=project)
        while not run.done():
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))
            time.sleep(0.1)
    run.result()
    return time.perf_counter() - start, peak / 1e9


def main():
    print("| images | seconds | peak memory of all processes | report |\n|---|---|---|---|")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            project = Path(scratch, "project")
            make_project(project)
            write_copies(Path(scratch, "images"), copies)
            params = project / "params.yaml"
            params.write_text(params.read_text().replace("data/raw/mnist", f"{scratch}/images"))
            seconds, gigabytes = seconds_and_gigabytes(project)
            report = (project / "plots/report.html").stat().st_size / 1e6
        cells = f"{70_000 * copies:,}", f"{seconds:.0f}", f"{gigabytes:.1f} GB", f"{report:.1f} MB"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
