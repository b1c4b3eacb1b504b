"""The Part, which every reader returns: some of a dataset's images, as they are stored.

A dataset has a Part for each of its files, arrays or split folders. `assembly` joins them.
"""

import math
import re
from dataclasses import dataclass, field

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import File, check_limits

# The words in a file's or a folder's name that mark each split. LIBSVM's test files end in .t.
_SPLIT_WORDS = {
    "test": r"test|t10k|tes$|t(\.bz2|\.gz)?$",
    "val": r"val(id|\b|_)",
    "train": "train",
}


@dataclass
class Part:
    """Images and their labels as one file, array or folder stores them."""

    format: str
    name: str
    split: str  # train, val, test or ""
    # (n, pixels), (n, height, width) or (n, height, width, 3); (n,) until `pictures` are decoded
    images: Array
    labels: Array | None = None
    label_place: str = "none"  # where the labels were found, in words for `inspect`
    labels_apart: bool = False  # whether they are in a file or an array of their own
    pictures: list[File] = field(default_factory=list)  # if images are picture files: one for each

    def __post_init__(self) -> None:
        count = len(self.images)
        check_limits(count, math.prod(self.image_shape))
        if self.labels is not None and len(self.labels) != count:
            raise DigitlabError(
                f"it has {count:,} images but {len(self.labels):,} labels "
                f"({self.label_place}). Check that both are whole and belong together."
            )

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one image as it is stored, without any colour channels."""
        return self.images.shape[1:3]

    @property
    def has_colour(self) -> bool:
        return self.images.ndim == 4


def split_of(name: str) -> str:
    """Return the split that a path names: "train", "val", "test", or "" if it names none.

    The file's own name is looked at first, and then its folders from the innermost outwards.
    """
    for step in reversed(name.lower().split("/")):
        for split, words in _SPLIT_WORDS.items():
            if re.search(rf"(?<![a-z])(x|mnist)?({words})", step):
                return split
    return ""
