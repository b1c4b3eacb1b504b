"""The pipeline that trains the packaged number reader. `make reader` runs it; see dvc.yaml here.

The reader learns from made-up pictures alone. `glyphs` gives single symbols, `handwriting` sets
them in a line, `paper` adds print and dirt, `camera` takes the picture, and `made_up` joins those
steps. `examples`, `train` and `evaluate` are the pipeline's stages.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "src"))  # the code that DVC watches, whichever one is installed
