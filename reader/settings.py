"""The reader pipeline's params and files."""

from typing import Any

import yaml

from reader import ROOT

MNIST = ROOT / "data/raw/mnist"
EXAMPLES = ROOT / "reader/data/examples"
FINGERPRINTS = ROOT / "reader/data/code"
METRICS = ROOT / "reader/metrics.json"


def read_params() -> Any:
    return yaml.safe_load((ROOT / "reader/params.yaml").read_bytes())
