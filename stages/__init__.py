"""One script per stage of dvc.yaml. Each reads params, calls the library and writes its outputs.

Run one by hand with `python -m stages.train mnist38_mlp`.
"""

import atexit
import gc
import os
import sys
from pathlib import Path

# A queued experiment runs in a copy of the project. It must import the code in that copy, even
# if digitlab is installed from somewhere else.
_SOURCE = str(Path(__file__).parents[1] / "src")
sys.path.insert(0, _SOURCE)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SOURCE, os.environ.get("PYTHONPATH")]))
# The stages run their own threads, and BLAS's results would vary with its number of threads.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Imports create many objects but no garbage. Python's collector would spend a fifth of a short
# stage on them, so it runs less often, and not at all at exit.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
