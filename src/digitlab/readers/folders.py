"""Picture files in a folder for each class, perhaps under train/ and test/."""

import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import check_limits, reading, require_room
from digitlab.readers.blocks import BLOCK_PIXELS, Block
from digitlab.readers.finding import files_under
from digitlab.readers.hints import Hints
from digitlab.readers.labels import canonical_labels
from digitlab.readers.parts import Part, names_test_part
from digitlab.readers.picture_file import open_picture

_SPLIT = re.compile(r"(.*[-_ ])?(train|test|val)(ing|id|idation)?([-_ ]?(set|data|images))?", re.I)
# Any other file is taken for a picture, so that one with an odd name is not lost in silence.
_DOCUMENTS = {".txt", ".csv", ".tsv", ".json", ".xml", ".yaml", ".html", ".py", ".ipynb", ".zip"}

Route = tuple[str, ...]  # the folders that lead to a file, and its name


def read(path: Path, hints: Hints) -> list[Part]:
    """The pictures under a folder, or a single picture."""
    root, files = (path, files_under(path)) if path.is_dir() else (path.parent, [path])
    depth = len(root.parts)
    routes = [file.parts[depth:] for file in files if file.suffix.lower() not in _DOCUMENTS]
    parts = []
    for split, members in _by_split(routes).items():
        names = ["/".join(route) for route in members]
        blocks = _blocks([root / name for name in names], hints)
        with reading(path):
            labels = _classes(members)
            place = "none" if labels is None else "the names of the folders"
            is_test = names_test_part(split)
            parts.append(
                Part("pictures", split or ".", blocks, labels, place, is_test, files=names)
            )
    return parts


def _shared_depth(routes: list[Route]) -> int:
    """How many folders all the routes start with: unpacking an archive often adds one."""
    levels = zip(*(route[:-1] for route in routes), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _by_split(routes: list[Route]) -> dict[str, list[Route]]:
    depth = _shared_depth(routes)
    groups = defaultdict(list)
    for route in routes:
        groups[route[depth]].append(route)
    splits = [name for name in groups if _SPLIT.fullmatch(name)]
    # A class may be called "train" too, but then it has no folders inside.
    nested = any(len(route) > depth + 2 for name in splits for route in groups[name])
    return groups if nested or len(splits) == len(groups) else {"": routes}


def _classes(routes: list[Route]) -> Array | None:
    """The folder in which the routes part ways, or the only one that they have."""
    depth = _shared_depth(routes)
    loose = [route for route in routes if len(route) == depth + 1]
    if len(loose) == len(routes):
        if depth == 0 or _SPLIT.fullmatch(routes[0][depth - 1]):
            return None
        depth -= 1
    elif loose:
        raise DigitlabError(
            f"{'/'.join(loose[0])} is in no class folder. Move it into one, or out of the dataset."
        )
    return canonical_labels(np.array([route[depth] for route in routes]))


def _blocks(files: list[Path], hints: Hints) -> list[Block]:
    first = _grey(files[0], hints)
    with reading(files[0]):
        check_limits(len(files), first.size)
        require_room(len(files) * first.size)
    step, blocks = max(1, BLOCK_PIXELS // first.size), []
    for start in range(0, len(files), step):
        images = {file: _grey(file, hints) for file in files[start : start + step]}
        for file, image in images.items():
            if image.shape != first.shape:
                raise DigitlabError(
                    f"{file}: its height and width are {image.shape}, and those of {files[0]} "
                    f"are {first.shape}. Set shape to [height, width] to resize all pictures."
                )
        blocks.append(Block.of(np.stack(list(images.values()))))
    return blocks


def _grey(file: Path, hints: Hints) -> Array:
    picture = open_picture(file)
    if picture.mode == "RGB":
        picture = picture.convert("L")
    if hints.shape:
        with reading(file):
            check_limits(1, hints.shape[0] * hints.shape[1])
        size = hints.shape if hints.orientation == "columns" else hints.shape[::-1]
        picture = picture.resize(size, Image.Resampling.HAMMING)
    return np.asarray(picture)
