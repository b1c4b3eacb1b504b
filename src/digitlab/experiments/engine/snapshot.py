"""A copy of the project as it is at one moment, and the experiments' commits that are made from it.

The copy has the files' own bytes, which are what DVC hashes, and not git's version of them. Git is
given an index of our own, so the user's files, index, stash and HEAD are only ever read.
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
from digitlab.project.programs import git

CODE = "src", "stages", "custom"
_DVC_FILES = "*params.yaml", "*dvc.yaml", "*dvc.lock", "*.dvc"  # taken even before a `git add`


class Snapshot:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        if not (head := git("rev-parse", "--verify", "HEAD", check=False).strip()):
            raise DigitlabError("an experiment needs a commit to start from. Run `git commit`.")
        self._head, self.refs = head, f"refs/exps/{head[:2]}/{head[2:]}"
        places = git("rev-parse", "--show-toplevel", "--absolute-git-dir", "--show-prefix")
        top, self._git_folder, self.prefix = places.split("\n")[:3]
        self.original = Path(top)  # the git repository, of which the project may be a part
        self.root = scratch / "snapshot"
        self.project = self.root / self.prefix
        self.project.mkdir(parents=True)

        with suppress(FileNotFoundError):
            shutil.copy2(git("rev-parse", "--git-path", "index").strip(), self.scratch / "index")
        new = self._list("--others", "--exclude-standard", "--", *CODE, *_DVC_FILES)
        self._copy([*new, *self._list("--recurse-submodules", "--", ":/")])
        self._tree = self._write_tree(new)

    def _list(self, *options: str) -> list[str]:
        """Files of the user's workspace, by their paths from the top of the repository."""
        return os.fsdecode(self._git("ls-files", "-z", "--full-name", *options)).split("\0")[:-1]

    def _copy(self, files: list[str]) -> None:
        # The folders of code are taken whole: DVC also hashes the files there that git ignores.
        no_git, top = shutil.ignore_patterns(".git"), self.original.resolve()
        for folder in {Path(name).resolve() for name in CODE}:  # a link itself is among `files`
            if folder.is_dir() and folder.is_relative_to(top):
                copy = self.root / folder.relative_to(top)
                shutil.copytree(folder, copy, symlinks=True, ignore=no_git, dirs_exist_ok=True)
        for name in files:
            source, target = self.original / name, self.root / name
            if source.is_dir() and not source.is_symlink():  # a submodule that is not checked out
                target.mkdir(parents=True, exist_ok=True)
            elif not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # the user has deleted it
                    shutil.copy2(source, target, follow_symlinks=False)

    def _write_tree(self, new_files: list[str]) -> str:
        """Git's version of the copy."""
        in_copy = ["-C", str(self.root), f"--git-dir={self._git_folder}", "--work-tree=."]
        in_copy += ["-c", "core.fsmonitor=false"]  # it watches the workspace
        self._git(*in_copy, "add", "--update")
        feed = b"".join(os.fsencode(name) + b"\0" for name in new_files if name[-1] != "/")
        self._git(*in_copy, "update-index", "--add", "--remove", "-z", "--stdin", feed=feed)
        return self._git("write-tree").decode().strip()

    def _git(self, *arguments: str, feed: bytes = b"") -> bytes:
        """Its input is complete and it is out of a signal's reach, so it leaves no lock behind."""
        with tempfile.TemporaryFile(dir=self.scratch) as stdin:
            stdin.write(feed)
            stdin.seek(0)
            process = subprocess.Popen(
                ["git", *arguments],
                env=os.environ | {"GIT_INDEX_FILE": str(self.scratch / "index")},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        with process:
            output, complaint = process.communicate()
        if process.returncode:
            raise DigitlabError(f"git: {complaint.decode(errors='replace').strip()}")
        return output

    def tracked(self, *patterns: str) -> list[str]:
        """The matching files, by their paths from the project's folder."""
        return [name.removeprefix(self.prefix) for name in self._list("--", *patterns)]

    def read_yaml(self, file: str) -> Any:
        return parse_yaml((self.project / file).read_bytes(), file) or {}

    def holds(self, path: str) -> bool:
        """Whether a path leads into the copy. Absolute ones, and some with .. or links, do not."""
        return _leads_into(self.root, self.project, path)

    def commit(
        self, name: str, message: str, removed: Iterable[str], files: Mapping[str, bytes]
    ) -> str:
        """Record the snapshot with these changes as an experiment. It appears whole, or not."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%b" % (len(content), content)

        def quoted(path: str) -> bytes:
            from_top = Path(os.path.normpath(self.prefix + path)).as_posix()
            return os.fsencode(json.dumps(from_top, ensure_ascii=False))

        lines = [
            os.fsencode(f"commit {self.refs}/{name}\nmark :1"),
            b"committer " + self._git("var", "GIT_COMMITTER_IDENT").strip(),
            data(os.fsencode(message)),
            f'from {self._head}\nM 040000 {self._tree} ""'.encode(),
            *(b"D " + quoted(path) for path in removed),
        ]
        for path, content in files.items():
            lines += [b"M 100644 inline " + quoted(path), data(content)]
        script = b"\n".join([*lines, b"", b"get-mark :1\n"])
        return self._git("fast-import", "--quiet", "--force", feed=script).decode().strip()


@cache
def _leads_into(root: Path, project: Path, path: str) -> bool:
    return (project / path).resolve().is_relative_to(root.resolve())
