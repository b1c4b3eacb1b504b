"""Making a new project: a copy of the pipeline, the data and this package's own source."""

import shutil
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.project.programs import git, missing_identity

# pyproject.toml packs these same files into the wheel, as digitlab/template.
PROJECT_FILES = (
    *("dvc.yaml", "params.yaml", "stages", "custom", "studies", "data/raw/mnist"),
    *(".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", ".gitattributes"),
)
_README = """# Experiments on handwritten digits

This project was made by `digitlab init`. In the environment where digitlab is installed:

    dvc repro                                         # run every stage; see plots/report.html
    dvc exp run -S 'models.mnist38_mlp.hidden=[50]'   # try a setting from params.yaml
    digitlab compare                                  # did it help?

The stages run the copy of digitlab in src/, so the results stay tied to the code that made them.
"""


def make_project(folder: Path) -> str | None:
    """Return advice for the user, if there is any."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DigitlabError(f"{folder} is not an empty folder. Name a new or an empty one.")
    git("--version")
    packed = PACKAGE / "template"
    origin = packed if packed.is_dir() else PACKAGE.parents[1]  # an editable install
    copies = {origin / name: folder / name for name in PROJECT_FILES}
    for source, target in (copies | {PACKAGE: folder / "src/digitlab"}).items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(
                source, target, ignore=shutil.ignore_patterns("__pycache__", "template")
            )
        else:
            shutil.copy(source, target)
    (folder / "README.md").write_text(_README)

    git("init", "--quiet", folder=folder)
    advice = missing_identity(folder)
    stand_in = ["-c", "user.name=digitlab", "-c", "user.email=digitlab@localhost"] if advice else []
    git("add", "--all", folder=folder)
    git(*stand_in, "commit", "--quiet", "--message", "Start a digitlab project", folder=folder)
    return advice
