"""Copies the project at the start of a sweep, and makes each experiment's commit from that copy.

The copy has the files' bytes as they are on disk, because DVC hashes those and not git's version.
Git works with a private index, so the user's files, index, stash and HEAD are only ever read.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.places import is_outside
from digitlab.project.programs import experiment_refs, git

CODE_FOLDERS = "src", "stages", "custom"
_DVC_FILES = "*params.yaml", "*dvc.yaml", "*dvc.lock", "*.dvc"  # copied even before a `git add`


class ProjectSnapshot:
    """A copy of the user's git repository, with its uncommitted edits, in the folder `scratch`.

    `original` is the repository's top folder, and `root` is the copy of it. The project may lie in
    a subfolder, `prefix`, whose copy is `project`.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._head = git("rev-parse", "--verify", "HEAD", check=False).strip()
        if not self._head:
            raise DigitlabError("an experiment needs a commit to start from. Run `git commit`.")
        self.refs = experiment_refs(self._head)
        folders = git("rev-parse", "--show-toplevel", "--absolute-git-dir", "--show-prefix")
        top, self._git_folder, self.prefix = folders.split("\n")[:3]
        self.original = Path(top)
        self.root = scratch / "snapshot"
        self.project = self.root / self.prefix
        self.project.mkdir(parents=True)

        with suppress(FileNotFoundError):
            shutil.copy2(git("rev-parse", "--git-path", "index").strip(), self.scratch / "index")
        untracked = self._list("--others", "--exclude-standard", "--", *CODE_FOLDERS, *_DVC_FILES)
        tracked = self._list("--recurse-submodules", "--", ":/")
        self._copy([*untracked, *tracked])
        self._tree = self._write_tree(untracked)

    def tracked_files(self, *patterns: str) -> list[str]:
        """List the snapshot's files in git that match, relative to the project's folder."""
        return [name.removeprefix(self.prefix) for name in self._list("--", *patterns)]

    def read_yaml(self, file: str) -> Any:
        return parse_yaml((self.project / file).read_bytes(), file) or {}

    def contains(self, path: str) -> bool:
        """Return whether a dep or an output lies in the copy, and not outside the repository."""
        return _is_inside(path, self.project, self.root)

    def reaches_original(self, path: str) -> bool:
        """Return whether a path leads to the same file from the copy as from the user's project."""
        return (self.project / path).resolve() == Path(path).resolve()

    def commit(
        self, name: str, message: str, removed: Iterable[str], files: Mapping[str, bytes]
    ) -> str:
        """Commit the snapshot as the experiment `name`, without `removed` and with `files` added.

        Return its hash. One `git fast-import` writes the commit, so it appears whole or not at all.
        """

        def data_block(content: bytes) -> bytes:
            return b"data %d\n%b" % (len(content), content)

        def quoted(path: str) -> bytes:
            from_top = Path(os.path.normpath(self.prefix + path)).as_posix()
            return os.fsencode(json.dumps(from_top, ensure_ascii=False))

        commands = [
            os.fsencode(f"commit {self.refs}/{name}\nmark :1"),
            b"committer " + self._git("var", "GIT_COMMITTER_IDENT").strip(),
            data_block(os.fsencode(message)),
            f"from {self._head}".encode(),
            f'M 040000 {self._tree} ""'.encode(),  # start from the snapshot's files
            *(b"D " + quoted(path) for path in removed),
        ]
        for path, content in files.items():
            commands += [b"M 100644 inline " + quoted(path), data_block(content)]
        script = b"\n".join([*commands, b"", b"get-mark :1\n"])
        return self._git("fast-import", "--quiet", "--force", stdin=script).decode().strip()

    def _list(self, *options: str) -> list[str]:
        """Run `git ls-files`, and return the paths relative to the top of the repository."""
        return os.fsdecode(self._git("ls-files", "-z", "--full-name", *options)).split("\0")[:-1]

    def _copy(self, files: list[str]) -> None:
        """Copy `files` and the folders of code from the user's repository into the snapshot."""
        # The folders of code are copied whole: DVC also hashes the files there that git ignores.
        skip_git = shutil.ignore_patterns(".git")
        top = self.original.resolve()
        # If such a folder is a link, its target is copied here, and the link is among `files`.
        for folder in {Path(name).resolve() for name in CODE_FOLDERS}:
            if folder.is_dir() and folder.is_relative_to(top):
                target = self.root / folder.relative_to(top)
                shutil.copytree(folder, target, symlinks=True, ignore=skip_git, dirs_exist_ok=True)
        for name in files:
            source, target = self.original / name, self.root / name
            if source.is_dir() and not source.is_symlink():  # a submodule that is not checked out
                target.mkdir(parents=True, exist_ok=True)
            elif not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # the user has deleted it
                    shutil.copy2(source, target, follow_symlinks=False)

    def _write_tree(self, untracked: list[str]) -> str:
        """Store the copy's files in git, with the `untracked` ones. Return the tree's hash."""
        in_copy = ["-C", str(self.root), f"--git-dir={self._git_folder}", "--work-tree=."]
        in_copy += ["-c", "core.fsmonitor=false"]  # the monitor watches the original, not the copy
        self._git(*in_copy, "add", "--update")
        # A name that ends in a slash is another git repository.
        names = b"".join(os.fsencode(name) + b"\0" for name in untracked if not name.endswith("/"))
        self._git(*in_copy, "update-index", "--add", "--remove", "-z", "--stdin", stdin=names)
        return self._git("write-tree").decode().strip()

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git with the snapshot's private index, and return its output.

        Git reads its input from a file and runs in a session of its own. So it finishes even if the
        sweep is interrupted or killed, and leaves no lock file in the user's repository.
        """
        with tempfile.TemporaryFile(dir=self.scratch) as input_file:
            input_file.write(stdin)
            input_file.seek(0)
            process = subprocess.Popen(
                ["git", *arguments],
                env=os.environ | {"GIT_INDEX_FILE": str(self.scratch / "index")},
                stdin=input_file,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        with process:
            output, errors = process.communicate()
        if process.returncode:
            raise DigitlabError(f"git: {errors.decode(errors='replace').strip()}")
        return output


@cache  # every point asks about the same paths, and following links is slow
def _is_inside(path: str, project: Path, root: Path) -> bool:
    return not is_outside(path, project, root, follow_links=True)
