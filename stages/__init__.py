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
# BLAS gets one thread, because its rounding would vary with its number of threads. The stages use
# the other cores through threads of their own.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Imports create many objects but no garbage. Python's garbage collector would spend a fifth of a
# short stage's time on those objects. So it is set to run less often, and to skip them at exit.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
