"""The project as it is at one moment, and commits made from that.

Git is given an index of our own, so the user's files, index, stash and HEAD are only ever read.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.utils.serialize import dumps_yaml
from filelock import FileLock, Timeout

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.contents import Content, overlap, within
from digitlab.experiments.engine.store import Store
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml
from digitlab.project.programs import git

_CODE = "src", "stages", "custom"
_TAKEN_UNTRACKED = (*_CODE, "params.yaml", "dvc.yaml", "dvc.lock", "*.dvc")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder that goes away afterwards. So do those of sweeps that were killed."""
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent.with_suffix(".lock")):  # so that no folder is seen before it is locked
        for other in parent.iterdir():
            with suppress(Timeout, OSError):
                with FileLock(other / "lock", blocking=False):
                    pass
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
        (in_use := FileLock(folder / "lock")).acquire()
    try:
        yield folder
    finally:
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)


class Snapshot:
    def __init__(self, scratch: Path, store: Store) -> None:
        self._scratch, self._store = scratch, store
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
        self._pointers = {  # by the path of the data: its .dvc file
            Path(os.path.normpath(Path(file).parent / out["path"])).as_posix(): file
            for file in self._listed("*.dvc")
            for out in self.read(file).get("outs", [])[:1]
        }
        self._added: dict[str, Content] = {}
        self._sources: dict[str, Content] = {}
        self._renewed: dict[str, bytes] = {}  # the .dvc files of data that has changed

    def _check_out(self) -> str:
        with suppress(FileNotFoundError):  # its times spare git from reading unchanged files
            shutil.copy2(git("rev-parse", "--git-path", "index").strip(), self._scratch / "index")
        self._git("add", "--update", ":/")
        new = self._git("ls-files", "-z", "--others", "--exclude-standard", *_TAKEN_UNTRACKED)
        self._git("update-index", "--add", "--remove", "-z", "--stdin", feed=new)
        top = git("rev-parse", "--show-toplevel").rstrip("\n")
        self._git("-C", top, "checkout-index", "--all", f"--prefix={self.root.as_posix()}/")
        return self._git("write-tree").decode().strip()

    def _git(self, *arguments: str, feed: bytes = b"") -> bytes:
        """Its input is complete and it is out of a signal's reach, so it leaves no lock behind."""
        with tempfile.TemporaryFile(dir=self._scratch) as stdin:
            stdin.write(feed)
            stdin.seek(0)
            process = subprocess.Popen(
                ["git", *arguments],
                env=os.environ | {"GIT_INDEX_FILE": str(self._scratch / "index")},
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

    def _listed(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git("ls-files", "-z", *arguments)).split("\0")[:-1]

    def read(self, file: str | Path) -> Any:
        return parse_yaml((self.project / file).read_bytes(), file) or {}

    def holds(self, path: str) -> bool:
        """Whether a path leads into the copy. Absolute ones, and some with .. or links, do not."""
        return (self.project / path).resolve().is_relative_to(self.root.resolve())

    def source(self, path: str) -> Content:
        """What git and `dvc add` have at a path, or what is at an absolute one."""
        if path not in self._sources:
            if Path(path).is_absolute():
                parts = [self._store.survey(path)] if Path(path).exists() else []
            else:
                parts = [self._data(data) for data in self._pointers if overlap(data, path)]
                if self.holds(path) and (self.project / path).exists():
                    parts.append(Content.read(self.project, path))
            self._sources[path] = Content.gathered(path, parts)
        return self._sources[path]

    def left_out(self, path: str) -> list[str]:
        """The user's data files under a path that the snapshot lacks."""
        if any(within(path, folder) for folder in _CODE) or not Path(path).is_dir():
            return []
        return sorted(self._store.survey(path).files.keys() - self.source(path).files.keys())

    def _data(self, path: str) -> Content:
        """`dvc add`ed data as it is now, which may not be as its .dvc file says."""
        if path not in self._added:
            pointer = self.read(file := self._pointers[path])
            record = pointer["outs"][0]
            content = (
                self._store.add(path) if Path(path).exists() else self._store.find(path, record)
            )
            if content is None:
                raise DigitlabError(f"{path} is not here, nor in DVC's cache. Run `dvc pull`.")
            if content.record["md5"] != record.get("md5"):
                record.update(content.record)
                self._renewed[file] = dumps_yaml(pointer).encode()
            self._added[path] = content
        return self._added[path]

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
        for path, content in (self._renewed | dict(files)).items():
            lines += [b"M 100644 inline " + quoted(path), data(content)]
        script = b"\n".join([*lines, b"", b"get-mark :1\n"])
        return self._git("fast-import", "--quiet", "--force", feed=script).decode().strip()
