"""Makes placeholder files for the outputs of a stage that a sweep has skipped.

`dvc exp apply` fails unless the experiment has every output. An older version of the output would
satisfy DVC, but the user could mistake it for this experiment's result. So the experiment gets a
placeholder instead, which is a note that says to run `dvc repro`.
"""

import io
from functools import cache
from pathlib import Path

from digitlab.experiments.engine.store import OutputStore
from digitlab.project.contents import HashedPath

NOT_MADE_YET = "Not made yet. Run `dvc repro`."


@cache
def placeholder(store: OutputStore, path: str) -> HashedPath:
    """Put a placeholder for the output `path` into DVC's cache, and return it with its hash.

    A path without a suffix is taken to be a folder, and the note becomes the only file in it.
    """
    file = path if Path(path).suffix else f"{path}/not-made-yet.txt"
    return store.add_bytes(path, file, _placeholder_bytes(Path(file).suffix))


def _placeholder_bytes(suffix: str) -> bytes:
    """Return the note as a valid file of this type, so that whatever opens it does not fail."""
    if suffix == ".json":
        return b"{}\n"
    if suffix != ".png":
        return f"{NOT_MADE_YET}\n".encode()
    from PIL import Image, ImageDraw

    picture = Image.new("L", (200, 40), "white")
    ImageDraw.Draw(picture).text((20, 14), NOT_MADE_YET.replace("`", ""))
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()
