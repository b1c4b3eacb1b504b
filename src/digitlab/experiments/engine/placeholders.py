"""What an experiment holds in place of the outputs of a stage that the sweep did not run.

`dvc exp apply` fails unless every output is there. Old bytes would pass for new, so each is a note.
"""

import io
from functools import cache
from pathlib import Path

from digitlab.experiments.engine.store import Store
from digitlab.project.contents import Content

NOTE = "Not made yet. Run `dvc repro`."


@cache
def placeholder(store: Store, path: str) -> Content:
    name = path if Path(path).suffix else f"{path}/not-made-yet.txt"
    return store.write(path, name, _note_as(Path(name).suffix))


def _note_as(suffix: str) -> bytes:
    if suffix != ".png":
        return b"{}\n" if suffix == ".json" else f"{NOTE}\n".encode()
    from PIL import Image, ImageDraw

    picture, file = Image.new("L", (200, 40), "white"), io.BytesIO()
    ImageDraw.Draw(picture).text((20, 14), NOTE.replace("`", ""))
    picture.save(file, "png")
    return file.getvalue()
