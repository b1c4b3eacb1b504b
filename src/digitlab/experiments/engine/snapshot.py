"""The project as it is at one moment, and commits made from that.

Git is given an index of our own, so the user's files, index, stash and HEAD are only ever read.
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
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml
from digitlab.project.programs import git

CODE = "src", "stages", "custom"
_TAKEN_UNTRACKED = (*CODE, "params.yaml", "dvc.yaml", "dvc.lock", "*.dvc")


class Snapshot:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        if not (head := git("rev-parse", "--verify", "HEAD", check=False).strip()):
            raise DigitlabError("an experiment needs a commit to start from. Run `git commit`.")
        self._head, self.refs = head, f"refs/exps/{head[:2]}/{head[2:]}"
        self.prefix = git("rev-parse", "--show-prefix").rstrip("\n")
        self.root = scratch / "snapshot"  # of the git repository, of which the project may be part
        self.project = self.root / self.prefix
        self._tree = self._check_out()

        self.params_text = (self.project / paths.PARAMS).read_bytes()
        self.pipeline = self.read("dvc.yaml")
        self.lock = self.read(paths.LOCK) if (self.project / paths.LOCK).exists() else {}

    def _check_out(self) -> str:
        with suppress(FileNotFoundError):  # its times spare git from reading unchanged files
            shutil.copy2(git("rev-parse", "--git-path", "index").strip(), self.scratch / "index")
        self._git("add", "--update", ":/")
        new = self._git("ls-files", "-z", "--others", "--exclude-standard", *_TAKEN_UNTRACKED)
        self._git("update-index", "--add", "--remove", "-z", "--stdin", feed=new)
        top = git("rev-parse", "--show-toplevel").rstrip("\n")
        self._git("-C", top, "checkout-index", "--all", f"--prefix={self.root.as_posix()}/")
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
            raise DigitlabError(f"git {arguments[0]}: {complaint.decode(errors='replace').strip()}")
        return output

    def tracked(self, pattern: str) -> list[str]:
        return os.fsdecode(self._git("ls-files", "-z", pattern)).split("\0")[:-1]

    def read(self, file: str | Path) -> Any:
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
