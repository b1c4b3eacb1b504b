"""Runs git and DVC as subprocesses, and turns their failures into a `DigitlabError`."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from digitlab.core.errors import DigitlabError

_OUTPUT_LINES_SHOWN = 12  # from the end of a failed command's output, if it has no `error:` line
_SUBMODULE_MODE, _SYMBOLIC_LINK_MODE = "160000", "120000"  # as `git ls-tree` prints them


def git(*arguments: str, folder: Path = Path(), check: bool = True) -> str:
    """Run git in `folder` and return its output. With `check=False`, a failure returns ""."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    if done.returncode and check:
        raise DigitlabError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return "" if done.returncode else done.stdout.decode(errors="replace")


def experiment_refs(commit: str) -> str:
    """Return the folder of git refs in which DVC keeps the experiments based on this commit."""
    return f"refs/exps/{commit[:2]}/{commit[2:]}"


def submodules(commit: str, folder: Path = Path()) -> dict[str, str]:
    """Map the path of each submodule below `folder` to the commit that it is pinned to."""
    return _tree_entries(_SUBMODULE_MODE, commit, folder)


def symbolic_links(commit: str) -> list[str]:
    """List the symbolic links that a commit has below the working directory."""
    return list(_tree_entries(_SYMBOLIC_LINK_MODE, commit, Path()))


def _tree_entries(wanted_mode: str, commit: str, folder: Path) -> dict[str, str]:
    """Map each path that has this git file mode in the commit to its object id."""
    rows = git("ls-tree", "-rz", commit, folder=folder).split("\0")[:-1]
    entries = (row.split(maxsplit=3) for row in rows)
    return {path: object_id for mode, _, object_id, path in entries if mode == wanted_mode}


def stage_environment() -> dict[str, str]:
    """Return the environment variables for running DVC or a stage.

    The commands in dvc.yaml start with a plain `python`. The running interpreter's folder is put
    first on PATH, so that they use this same interpreter.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, "PYTHONIOENCODING": "utf-8"}


def dvc(*arguments: str, folder: Path = Path(), variables: Mapping[str, str] = {}) -> str:
    """Run DVC in `folder`, with extra environment `variables`, and return all that it prints."""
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
        except KeyboardInterrupt:  # Ctrl-C has reached DVC too. Wait while it cleans up
            process.communicate()
            raise
    if process.returncode:
        raise DigitlabError(failure_message(output))
    return output


def failure_message(output: str) -> str:
    """Pick the reason for a failure out of a command's output.

    digitlab's stages print their errors on lines that start with `error: `. Those lines are
    returned if there are any, and otherwise the last lines of the output.
    """
    lines = output.strip().splitlines()
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return "\n".join(errors or lines[-_OUTPUT_LINES_SHOWN:])


def exit_message(name: str, status: int) -> str:
    """Return an error message for a process that ended without saying why.

    A negative `status` means that a signal killed the process, often for lack of memory.
    """
    question = " Did memory run out?" if status < 0 else ""
    return f"the process that ran {name} ended with status {status}.{question}"


def git_identity_advice(folder: Path = Path()) -> str | None:
    """Return how to set git's user name and email if one is missing, and otherwise None."""
    for key in ("name", "email"):
        configured = git("config", f"user.{key}", folder=folder, check=False)
        if not configured and not os.environ.get(f"GIT_COMMITTER_{key.upper()}"):
            return (
                "DVC's experiments need a git identity. Run `git config --global user.name NAME` "
                "and `git config --global user.email ADDRESS`."
            )
    return None
