"""Copies the project at the start of a sweep, and makes each experiment's commit from that copy.

The copy is called the *snapshot*. It is made from the files on disk and not by a git checkout,
because DVC hashes the bytes on disk, and git may store other line endings.

The git commands here use a private copy of git's index. So the user's files, index, stash and HEAD
are never changed.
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
_FOLDER_MODE, _FILE_MODE = "040000", "100644"  # git's modes for a folder and an ordinary file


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
        untracked = self._ls_files(
            "--others", "--exclude-standard", "--", *CODE_FOLDERS, *_DVC_FILES
        )
        tracked = self._ls_files("--recurse-submodules", "--", ":/")
        self._copy([*untracked, *tracked])
        self._tree = self._write_tree(untracked)

    def tracked_files(self, *patterns: str) -> list[str]:
        """List the snapshot's files that git tracks and that match any of these glob patterns.

        The paths are relative to the project's folder.
        """
        return [name.removeprefix(self.prefix) for name in self._ls_files("--", *patterns)]

    def read_yaml(self, file: str) -> Any:
        return parse_yaml((self.project / file).read_bytes(), file) or {}

    def contains(self, path: str) -> bool:
        """Return whether a dep or an output lies inside the snapshot.

        It does not if its path is absolute, or leaves the repository through `..` or a link.
        """
        return _is_inside(path, self.project, self.root)

    def reaches_original(self, path: str) -> bool:
        """Return whether `path` leads to the same file from the snapshot as from the real project.

        An absolute path does. A relative path that leaves the repository through `..` does not.
        """
        return (self.project / path).resolve() == Path(path).resolve()

    def commit(
        self, name: str, message: str, removed: Iterable[str], files: Mapping[str, bytes]
    ) -> str:
        """Record the experiment `name` as a git commit on top of HEAD, and return its hash.

        The commit has the snapshot's files, minus the paths in `removed`, plus `files`, which maps
        paths to their content. A single run of `git fast-import` writes the commit, so an
        interrupted sweep cannot leave half an experiment.
        """

        def data_block(content: bytes) -> bytes:
            """Frame bytes for fast-import, which wants their length first."""
            return b"data %d\n%b" % (len(content), content)

        def quoted(path: str) -> bytes:
            """Spell a project's path for fast-import: from the repository's top, and in quotes."""
            from_top = Path(os.path.normpath(self.prefix + path)).as_posix()
            return os.fsencode(json.dumps(from_top, ensure_ascii=False))

        # In fast-import's language, M writes a path, D deletes one, and :1 labels the new commit.
        commands = [
            os.fsencode(f"commit {self.refs}/{name}\nmark :1"),
            b"committer " + self._git("var", "GIT_COMMITTER_IDENT").strip(),
            data_block(os.fsencode(message)),
            f"from {self._head}".encode(),
            f'M {_FOLDER_MODE} {self._tree} ""'.encode(),  # start from the snapshot's files
            *(b"D " + quoted(path) for path in removed),
        ]
        for path, content in files.items():
            commands += [f"M {_FILE_MODE} inline ".encode() + quoted(path), data_block(content)]
        script = b"\n".join([*commands, b"", b"get-mark :1\n"])
        return self._git("fast-import", "--quiet", "--force", stdin=script).decode().strip()

    def _ls_files(self, *options: str) -> list[str]:
        """Run `git ls-files`, and return the paths relative to the top of the repository."""
        return os.fsdecode(self._git("ls-files", "-z", "--full-name", *options)).split("\0")[:-1]

    def _copy(self, files: list[str]) -> None:
        """Copy `files` and the folders of code from the user's repository into the snapshot."""
        # The folders of code are copied whole: DVC also hashes the files there that git ignores.
        skip_git = shutil.ignore_patterns(".git")
        top = self.original.resolve()
        # If a folder of code is a link, this loop copies its target. The next loop copies the link.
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
        """Store the snapshot's files in git as a tree object, and return the tree's hash.

        The tree has every file that git already tracks, and also the files named in `untracked`.
        """
        in_copy = ["-C", str(self.root), f"--git-dir={self._git_folder}", "--work-tree=."]
        in_copy += ["-c", "core.fsmonitor=false"]  # git's file monitor watches only the original
        self._git(*in_copy, "add", "--update")
        # Git lists a nested repository as a name that ends in a slash. Those are left out.
        names = b"".join(os.fsencode(name) + b"\0" for name in untracked if not name.endswith("/"))
        self._git(*in_copy, "update-index", "--add", "--remove", "-z", "--stdin", stdin=names)
        return self._git("write-tree").decode().strip()

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git with the snapshot's private index, and return its output.

        If git were cut short, it could leave a lock file in the user's repository. So git must
        finish even if the sweep is interrupted or killed. For that reason it reads its input from a
        file instead of a pipe, and runs in a process session that Ctrl-C does not reach.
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


@cache  # every experiment asks about the same paths, and following links is slow
def _is_inside(path: str, project: Path, root: Path) -> bool:
    return not is_outside(path, project, root, follow_links=True)
