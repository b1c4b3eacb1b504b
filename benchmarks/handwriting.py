"""Score a model on made-up pictures of every kind: python -m benchmarks.handwriting MODEL_DIR"""

import sys
import tempfile
from difflib import SequenceMatcher
from importlib import import_module
from pathlib import Path

from digitlab import load_dataset
from digitlab.readers import Hints
from digitlab.serving.predict import SavedModel

ROOT = Path(__file__).parents[1]
DIGITS = 200  # of each kind, from MNIST's test part


def main(folder: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    scenes, model = import_module("scenes"), SavedModel(folder)
    mnist = load_dataset(ROOT / "data/raw/mnist")
    print("| kind | digits right | pictures with as many digits as written |\n|---|---|---|")
    for scene in scenes.SINGLE + scenes.SEVERAL:
        hand = scenes.Hand(mnist.images[mnist.is_test], mnist.labels[mnist.is_test], seed=0)
        texts: dict[Path, str] = {}
        with tempfile.TemporaryDirectory() as scratch:
            while len("".join(texts.values())) < DIGITS:
                scene(hand).save(file := Path(scratch, f"{len(texts)}.png"), compress_level=1)
                texts[file] = hand.text.replace(" ", "")
            answers = model.predict(list(texts), Hints()).answers
        labels = [str(answer.label).replace(" ", "") for answer in answers]
        pairs = list(zip(labels, texts.values(), strict=True))
        blocks = (
            each for pair in pairs for each in SequenceMatcher(None, *pair).get_matching_blocks()
        )
        right = sum(each.size for each in blocks) / sum(max(map(len, pair)) for pair in pairs)
        counted = sum(len(label) == len(text) for label, text in pairs) / len(pairs)
        print(f"| {scene.__name__.replace('_', ' ')} | {right:.1%} | {counted:.0%} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
