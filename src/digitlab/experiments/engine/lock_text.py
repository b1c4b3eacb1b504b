"""Writes the text of dvc.lock for each experiment of a sweep, in the layout that DVC gives it.

DVC's YAML writer is slow, but most of a lock is the same in every experiment. So each small piece
is formatted once and remembered, and a lock is joined together from those pieces.
"""

import textwrap
from collections.abc import Container, Mapping
from typing import Any

from digitlab.project.dvc_internals import yaml_text
from digitlab.project.pipeline.lock import Lock, LockEntry

_formatted_pieces: dict[str, str] = {}  # the YAML of each piece, by the piece's repr


def lock_text(old: Lock, new_entries: Mapping[str, LockEntry], dropped: Container[str]) -> bytes:
    """Return the lock `old` as YAML, with `new_entries` put in and the `dropped` stages removed."""
    entries = {name: entry for name, entry in old.stages.items() if name not in dropped}
    entries.update(new_entries)
    header = _piece_text({"schema": "2.0", **old.other_keys})
    stages = "".join(_stage_text(name, entry) for name, entry in entries.items())
    return f"{header}stages:\n{stages}".encode()


def entry_text(entry: LockEntry) -> str:
    """Return one stage's lock entry as YAML.

    Each dep and each output is formatted as a separate piece. Most of them also occur in other
    entries, so their text can be reused.
    """
    pieces = []
    for key, value in entry.items():
        if key in ("deps", "outs") and value:
            pieces += [f"{key}:\n", *(_piece_text([record]) for record in value)]
        else:
            pieces.append(_piece_text({key: value}))
    return "".join(pieces)


def _stage_text(name: str, entry: LockEntry) -> str:
    """Return a stage's name and entry as YAML, indented to stand under `stages:`."""
    heading = _piece_text({name: None})
    return f"  {heading}{textwrap.indent(entry_text(entry), '    ')}"


def _piece_text(piece: Any) -> str:
    """Format a dict or a list as YAML, or reuse the text from the last time it was formatted."""
    key = repr(piece)
    if key not in _formatted_pieces:
        _formatted_pieces[key] = yaml_text(_without_shared_objects(piece))
    return _formatted_pieces[key]


def _without_shared_objects(value: Any) -> Any:
    """Copy nested dicts and lists, so that no object occurs twice in the result.

    The YAML writer would write a repeated object as an anchor and an alias (`&id001`, `*id001`).
    """
    if isinstance(value, dict):
        return {key: _without_shared_objects(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_shared_objects(item) for item in value]
    return value
