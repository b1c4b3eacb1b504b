"""Calling git and DVC."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from digitlab.core.errors import DigitlabError

_LINES_OF_A_CAUSE = 12


def git(*arguments: str, folder: Path = Path(), check: bool = True) -> str:
    """What git prints. Without `check`, a failure gives an empty text."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    if done.returncode and check:
        raise DigitlabError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return "" if done.returncode else done.stdout.decode(errors="replace")


def submodules(commit: str, folder: Path = Path()) -> dict[str, str]:
    """The commit that each submodule below this folder is pinned to, by its path."""
    return _entries_of_mode("160000", commit, folder)


def symbolic_links(commit: str) -> list[str]:
    return list(_entries_of_mode("120000", commit, Path()))


def _entries_of_mode(wanted: str, commit: str, folder: Path) -> dict[str, str]:
    rows = git("ls-tree", "-rz", commit, folder=folder).split("\0")[:-1]
    entries = (row.split(maxsplit=3) for row in rows)
    return {path: content for mode, _, content, path in entries if mode == wanted}


def stage_environment() -> dict[str, str]:
    """Stages get this Python, whether or not its environment is activated."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, "PYTHONIOENCODING": "utf-8"}


def dvc(*arguments: str, folder: Path = Path(), variables: Mapping[str, str] = {}) -> str:
    """What DVC prints."""
    with subprocess.Popen(
        [sys.executable, "-m", "dvc", *arguments],
        cwd=folder,
        env={**stage_environment(), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            output = process.communicate()[0]
        except KeyboardInterrupt:  # DVC got it too, and needs a moment to put the workspace back
            process.communicate()
            raise
    if process.returncode:
        raise DigitlabError(cause_in(output))
    return output


def cause_in(output: str) -> str:
    """A stage's own message if there is one, or else how the output ends."""
    lines = output.strip().splitlines()
    ours = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return "\n".join(ours or lines[-_LINES_OF_A_CAUSE:])


def missing_identity(folder: Path = Path()) -> str | None:
    """What to do, if git does not know who the user is. DVC needs that to stash changes."""
    for key in ("name", "email"):
        known = git("config", f"user.{key}", folder=folder, check=False)
        if not known and not os.environ.get(f"GIT_COMMITTER_{key.upper()}"):
            return (
                "DVC's experiments need a git identity. Run `git config --global user.name NAME` "
                "and `git config --global user.email ADDRESS`."
            )
    return None
