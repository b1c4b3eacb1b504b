"""The picture in the README, plots/overview.png, which the report stage puts together."""

from pathlib import Path

from PIL import Image

from digitlab.core.files import replacing

_HEIGHT = 480


def draw_overview(task_figures: Path, model_figures: Path, target: Path) -> None:
    """Put the ROC figure of a task and the mistakes of one of its models side by side.

    `task_figures` and `model_figures` are the folders into which the plot stage saved them.
    """
    files = [task_figures / "roc.png", model_figures / "mistakes.png"]
    panels = [Image.open(file) for file in files if file.exists()]
    for panel in panels:
        panel.thumbnail((4 * _HEIGHT, _HEIGHT), Image.Resampling.LANCZOS)
    picture = Image.new("RGB", (sum(panel.width for panel in panels), _HEIGHT), "white")
    left = 0
    for panel in panels:
        picture.paste(panel, (left, (_HEIGHT - panel.height) // 2))
        left += panel.width
    with replacing(target) as draft:
        picture.save(draft, "PNG")
