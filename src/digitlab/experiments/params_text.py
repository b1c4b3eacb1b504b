"""Writes new values into the text of params.yaml, so that only those values' lines change.

A sweep makes each experiment's params.yaml this way, and `digitlab promote` edits the user's file.
A *node* is a value as ruamel.yaml loads it, with its comments and its layout attached.
"""

import io
import re
from copy import copy, deepcopy
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.comments import Comment, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import WrittenParams
from digitlab.project.pipeline.yaml_parser import parse_yaml


class _NullWriter(RoundTripRepresenter):
    """Makes ruamel.yaml write None as `null`. By default it would leave the value empty."""


_NullWriter.add_representer(
    type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
)


@cache
def _load(text: bytes) -> tuple[YAML, Any, Any]:
    """Parse the text of params.yaml, and return three things.

    They are a YAML writer that keeps the file's style, the file's top node with all its comments,
    and the same content as plain dicts and lists.
    """
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096  # never wrap a line
    spells_out_null = re.search(rb"^[^#\n]*: +null\b", text, re.MULTILINE)
    if spells_out_null:
        yaml.Representer = _NullWriter
    return yaml, yaml.load(text), parse_yaml(text, paths.PARAMS)


def rewrite_params(text: bytes, params: WrittenParams) -> bytes:
    """Return the params.yaml `text` with the values of `params`. Comments and layout are kept."""
    yaml, document, old_params = _load(text)
    output = io.BytesIO()
    yaml.dump(_updated(document, old_params, dict(params)), output)
    # The text can read back differently if a changed key comes from another entry through `<<`.
    if parse_yaml(output.getvalue(), paths.PARAMS) != dict(params):
        raise DigitlabError(
            f"{paths.PARAMS} shares this key through an anchor. Write that entry out in full."
        )
    return output.getvalue()


def _updated(node: Any, old: Any, new: Any) -> Any:
    """Return what to write in place of a YAML node whose value changes from `old` to `new`.

    `node` and `old` are None for a key that is new.
    """
    if isinstance(new, list):
        items = CommentedSeq(_updated(node=None, old=None, new=item) for item in new)
        if isinstance(node, CommentedSeq) and node and node.fa.flow_style():  # in [brackets]
            items.fa.set_flow_style()
        return items
    if not isinstance(new, dict):
        return new
    if not isinstance(old, dict):
        return {key: _updated(node=None, old=None, new=value) for key, value in new.items()}
    return _updated_mapping(node, old, new)


def _updated_mapping(node: Any, old: dict[Any, Any], new: dict[Any, Any]) -> Any:
    """Return a copy of the YAML mapping `node`, with its values changed from `old` to `new`.

    A key whose value stays the same keeps its node, and so its comments and layout.
    """
    # The original node must not change: it is cached for later calls, and an alias elsewhere in the
    # file may refer to it. So work on a copy, which does not take over the original's anchor.
    node = copy(node)
    setattr(node, Anchor.attrib, Anchor())
    removed_keys = old.keys() - new.keys()
    # `node.ca` holds the comments. Deleting a key changes them, so in that case they are copied.
    setattr(node, Comment.attrib, deepcopy(node.ca) if removed_keys else node.ca)
    for key in removed_keys:
        del node[key]
    for key, value in new.items():
        if key not in old or repr(old[key]) != repr(value):
            node[key] = _updated(node.get(key), old.get(key), value)
    # The order of keys matters, because reports list the models in the order of params.yaml.
    # A mapping that takes in other keys through `<<` is not reordered.
    if list(node) != list(new) and not node.merge:
        for key in new:
            node.move_to_end(key)
    return node
