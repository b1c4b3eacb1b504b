"""`digitlab init` and `digitlab upgrade`: making a new project, and updating a project's code.

Every project holds its own copy of this package's source, so that users can edit the learners and
DVC can track those edits.
"""

import shutil
import tempfile
from pathlib import Path

from digitlab import __version__
from digitlab.core.errors import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.project.places import SOURCE, project_of
from digitlab.project.programs import git, git_identity_advice

# `init` copies CODE_FILES and STARTING_FILES into a new project, and `upgrade` renews CODE_FILES.
# pyproject.toml packs both into the wheel, as digitlab/template.
CODE_FILES = (
    *("dvc.yaml", "stages", "studies", "requirements.lock"),
    *(".dvcignore", ".gitignore", ".gitattributes"),
)
STARTING_FILES = "params.yaml", "custom", "data/raw/mnist", ".dvc/config", ".dvc/.gitignore"
_TEMPLATES = Path(__file__).with_name("templates")
# The subjects of the commits that hold a release's code without any of the user's edits.
_STARTED, _UPGRADED = "Start a digitlab project", "Take the code of digitlab"


def make_project(folder: Path) -> str | None:
    """Make a new project in `folder`, with one git commit. Return any advice for the user."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DigitlabError(f"{folder} is not an empty folder. Name a new or an empty one.")
    git("--version")  # if git is missing, fail before any file is written
    _copy(_code_sources(), folder)
    _copy({name: _template_folder() / name for name in STARTING_FILES}, folder)
    _copy({"README.md": _TEMPLATES / "README.md"}, folder)
    git("init", "--quiet", folder=folder)
    git("add", "--all", folder=folder)
    _git_with_identity("commit", "--quiet", "--message", _STARTED, folder=folder)
    return git_identity_advice(folder)


def upgrade_project() -> bool:
    """Merge the installed digitlab's code into the current project. Return whether it was new.

    The project's history has a commit with the unedited code of the release that it last took. The
    new code is committed on top of that commit, and then merged into the user's branch. Git's
    three-way merge therefore keeps the edits that the user has made since.
    """
    project = project_of(Path())
    if not project:
        raise DigitlabError("this is not a project. Go to a folder that `digitlab init` made.")
    subjects = f"--grep=^{_STARTED}$", f"--grep=^{_UPGRADED} "
    last_release = git("log", "-1", "--format=%H", *subjects, folder=project).strip()
    if not last_release:
        raise DigitlabError(
            f'this project\'s history has no commit "{_STARTED}". In a clone of digitlab, use '
            "`git pull`. Otherwise `digitlab init` a new project, and move your files there."
        )
    if git("status", "--porcelain", "--untracked-files=no", folder=project):
        raise DigitlabError("there are uncommitted changes. Commit or stash them first.")

    if not _fetch_new_code(project, last_release):
        return False
    try:
        merge = "merge", "--ff", "--message", f"Upgrade to digitlab {__version__}", "FETCH_HEAD"
        _git_with_identity(*merge, folder=project)
    except DigitlabError:
        conflicts = git("diff", "--name-only", "--diff-filter=U", folder=project).splitlines()
        if not conflicts:
            raise
        raise DigitlabError(
            f"you and the new version have both changed {', '.join(conflicts)}. "
            "Settle that as `git status` shows, and commit. `git merge --abort` undoes the upgrade."
        ) from None
    return True


def _fetch_new_code(project: Path, last_release: str) -> bool:
    """Make a commit with the installed digitlab's code, on top of the commit `last_release`.

    The commit is made in a temporary clone and then fetched, so the project can merge it as
    FETCH_HEAD. If the code is the same as in `last_release`, make no commit and return False.
    """
    with tempfile.TemporaryDirectory(prefix="digitlab-upgrade-") as scratch:
        clone = Path(scratch, "clone")
        git("clone", "--quiet", "--shared", "--no-checkout", str(project), str(clone))
        git("checkout", "--quiet", "--detach", last_release, folder=clone)
        git("rm", "-r", "--quiet", "--ignore-unmatch", *_code_sources(), folder=clone)
        _copy(_code_sources(), clone)
        git("add", "--all", folder=clone)
        if not git("status", "--porcelain", folder=clone):
            return False
        subject = f"{_UPGRADED} {__version__}"
        _git_with_identity("commit", "--quiet", "--message", subject, folder=clone)
        git("fetch", "--quiet", str(clone), "HEAD", folder=project)
    return True


def _template_folder() -> Path:
    """Return the folder that has dvc.yaml, stages/ and the other files for a new project.

    A wheel has these files in digitlab/template. In an editable install, they are taken from the
    top folder of digitlab's own repository.
    """
    packed = PACKAGE / "template"
    return packed if packed.is_dir() else PACKAGE.parents[1]


def _code_sources() -> dict[str, Path]:
    """Map each file or folder of a project's code to the place that it is copied from."""
    sources = {name: _template_folder() / name for name in CODE_FILES}
    sources[SOURCE.as_posix()] = PACKAGE
    sources[".github/workflows/gate.yml"] = _TEMPLATES / "gate.yml"
    return sources


def _copy(sources: dict[str, Path], folder: Path) -> None:
    """Copy each source file or folder to `folder / name`, where `name` is its key."""
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            skipped = shutil.ignore_patterns("__pycache__", "template", ".DS_Store")
            shutil.copytree(source, folder / name, ignore=skipped)
        else:
            shutil.copy(source, folder / name)


def _git_with_identity(*arguments: str, folder: Path) -> None:
    """Run git under the user's name and email, or under digitlab's if the user has set none."""
    fallback = ["-c", "user.name=digitlab", "-c", "user.email=digitlab@localhost"]
    git(*(fallback if git_identity_advice(folder) else []), *arguments, folder=folder)
