"""The pipeline that trains the packaged number reader. `make reader` runs it; see dvc.yaml here.

The reader learns from made-up pictures alone. `glyphs` gives single symbols, `handwriting` sets
them in a line, `paper` photographs the line, and `examples` turns many such pictures into the
network's input. `train` fits the network, and `evaluate` scores it on pictures of other digits.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "src"))  # the code that DVC watches, whichever one is installed
