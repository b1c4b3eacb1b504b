"""Writing dvc.lock as DVC does. That is slow, but most entries are the same from point to point."""

import textwrap
from collections.abc import Container, Mapping
from typing import Any

from digitlab.project.dvc_internals import yaml_text
from digitlab.project.pipeline.lock import Lock, LockEntry

_texts: dict[str, str] = {}


def lock_text(old: Lock, new_entries: Mapping[str, LockEntry], dropped: Container[str]) -> bytes:
    entries = {name: entry for name, entry in old.stages.items() if name not in dropped}
    entries.update(new_entries)
    stages = "".join(_stage_text(name, entry) for name, entry in entries.items())
    parts = {"schema": "2.0", **old.rest, "stages": None}
    return "".join(
        f"stages:\n{stages}" if key == "stages" else _text({key: value})
        for key, value in parts.items()
    ).encode()


def entry_text(entry: LockEntry) -> str:
    """Each dep and each out is written apart, since a new entry shares most of them with others."""
    parts = []
    for key, value in entry.items():
        if key in ("deps", "outs") and value:
            parts += [f"{key}:\n", *(_text([record]) for record in value)]
        else:
            parts.append(_text({key: value}))
    return "".join(parts)


def _stage_text(name: str, entry: LockEntry) -> str:
    return f"  {_text({name: None})}{textwrap.indent(entry_text(entry), '    ')}"


def _text(content: Any) -> str:
    if (key := repr(content)) not in _texts:
        _texts[key] = yaml_text(_unshared(content))
    return _texts[key]


def _unshared(value: Any) -> Any:
    """A copy in which nothing occurs twice, so that YAML writes no anchors."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value
