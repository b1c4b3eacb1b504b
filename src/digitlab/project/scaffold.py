"""Making a project, with a copy of this package's own source, and bringing one up to date."""

import shutil
import tempfile
from pathlib import Path

from digitlab import __version__
from digitlab.core.errors import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.project.places import SOURCE, project_of
from digitlab.project.programs import git, missing_identity

# pyproject.toml packs both groups into the wheel, as digitlab/template. `upgrade` renews the first.
CODE_FILES = (
    *("dvc.yaml", "stages", "studies", "requirements.lock"),
    *(".dvcignore", ".gitignore", ".gitattributes"),
)
STARTING_FILES = "params.yaml", "custom", "data/raw/mnist", ".dvc/config", ".dvc/.gitignore"
_TEMPLATES = Path(__file__).with_name("templates")
# The subjects of the commits that hold the code as it was released.
_STARTED, _UPGRADED = "Start a digitlab project", "Take the code of digitlab"


def make_project(folder: Path) -> str | None:
    """Return advice for the user, if there is any."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DigitlabError(f"{folder} is not an empty folder. Name a new or an empty one.")
    git("--version")
    _copy(_code(), folder)
    _copy({name: _origin() / name for name in STARTING_FILES}, folder)
    _copy({"README.md": _TEMPLATES / "README.md"}, folder)
    git("init", "--quiet", folder=folder)
    git("add", "--all", folder=folder)
    _as_someone("commit", "--quiet", "--message", _STARTED, folder=folder)
    return missing_identity(folder)


def upgrade_project() -> bool:
    """Merge this version's code into the project here. False if it has that code already.

    The new code is committed on top of the last released code, so git can tell the user's edits.
    """
    if not (project := project_of(Path())):
        raise DigitlabError("this is not a project. Go to a folder that `digitlab init` made.")
    subjects = f"--grep=^{_STARTED}$", f"--grep=^{_UPGRADED} "
    if not (released := git("log", "-1", "--format=%H", *subjects, folder=project).strip()):
        raise DigitlabError(
            f'this project\'s history has no commit "{_STARTED}". In a clone of digitlab, use '
            "`git pull`. Otherwise `digitlab init` a new project, and move your files there."
        )
    if git("status", "--porcelain", "--untracked-files=no", folder=project):
        raise DigitlabError("there are uncommitted changes. Commit or stash them first.")

    with tempfile.TemporaryDirectory(prefix="digitlab-upgrade-") as scratch:
        clone = Path(scratch, "clone")
        git("clone", "--quiet", "--shared", "--no-checkout", str(project), str(clone))
        git("checkout", "--quiet", "--detach", released, folder=clone)
        git("rm", "-r", "--quiet", "--ignore-unmatch", *_code(), folder=clone)
        _copy(_code(), clone)
        git("add", "--all", folder=clone)
        if not git("status", "--porcelain", folder=clone):
            return False
        _as_someone("commit", "--quiet", "--message", f"{_UPGRADED} {__version__}", folder=clone)
        git("fetch", "--quiet", str(clone), "HEAD", folder=project)
    try:
        merge = "merge", "--ff", "--message", f"Upgrade to digitlab {__version__}", "FETCH_HEAD"
        _as_someone(*merge, folder=project)
    except DigitlabError:
        if not (clashes := git("diff", "--name-only", "--diff-filter=U", folder=project)):
            raise
        raise DigitlabError(
            f"you and the new version have both changed {', '.join(clashes.splitlines())}. "
            "Settle that as `git status` shows, and commit. `git merge --abort` undoes the upgrade."
        ) from None
    return True


def _origin() -> Path:
    packed = PACKAGE / "template"
    return packed if packed.is_dir() else PACKAGE.parents[1]  # an editable install


def _code() -> dict[str, Path]:
    """Where each part of a project's code is copied from."""
    own = {SOURCE.as_posix(): PACKAGE, ".github/workflows/gate.yml": _TEMPLATES / "gate.yml"}
    return {name: _origin() / name for name in CODE_FILES} | own


def _copy(sources: dict[str, Path], folder: Path) -> None:
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            skipped = shutil.ignore_patterns("__pycache__", "template", ".DS_Store")
            shutil.copytree(source, folder / name, ignore=skipped)
        else:
            shutil.copy(source, folder / name)


def _as_someone(*arguments: str, folder: Path) -> None:
    """Run git under the user's name, or under ours if git knows none."""
    stand_in = ["-c", "user.name=digitlab", "-c", "user.email=digitlab@localhost"]
    git(*(stand_in if missing_identity(folder) else []), *arguments, folder=folder)
