"""Writing new values into the text of params.yaml, so that only their own lines change."""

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
from digitlab.project.pipeline.params import Written
from digitlab.project.pipeline.yaml_parser import parse_yaml


class _NullWriter(RoundTripRepresenter):
    """For a file that says `null`, where ruamel.yaml would leave the value empty."""


_NullWriter.add_representer(
    type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
)


@cache
def _document(text: bytes) -> tuple[YAML, Any, Any]:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    if re.search(rb"^[^#\n]*: +null\b", text, re.MULTILINE):
        yaml.Representer = _NullWriter
    return yaml, yaml.load(text), parse_yaml(text, paths.PARAMS)


def rewritten(text: bytes, params: Written) -> bytes:
    """The text of params.yaml with these params. All else, such as comments, stays."""
    (yaml, document, old), result = _document(text), io.BytesIO()
    yaml.dump(_updated(document, old, dict(params)), result)
    if parse_yaml(result.getvalue(), paths.PARAMS) != dict(params):
        raise DigitlabError(
            f"{paths.PARAMS} shares this key through an anchor. Write that entry out in full."
        )
    return result.getvalue()


def _updated(node: Any, old: Any, new: Any) -> Any:
    if isinstance(new, list):
        items = CommentedSeq(_updated(None, None, item) for item in new)
        if isinstance(node, CommentedSeq) and node and node.fa.flow_style():  # in [brackets]
            items.fa.set_flow_style()
        return items
    if not isinstance(new, dict):
        return new
    if not isinstance(old, dict):
        return {key: _updated(None, None, value) for key, value in new.items()}
    node = copy(node)  # the next point starts from the same document, and aliases must not change
    setattr(node, Anchor.attrib, Anchor())
    setattr(node, Comment.attrib, deepcopy(node.ca) if old.keys() - new.keys() else node.ca)
    for key in old.keys() - new.keys():
        del node[key]
    for key, value in new.items():
        if key not in old or repr(old[key]) != repr(value):
            node[key] = _updated(node.get(key), old.get(key), value)
    if list(node) != list(new) and not node.merge:  # the order of models is that of the tables
        for key in new:
            node.move_to_end(key)
    return node
