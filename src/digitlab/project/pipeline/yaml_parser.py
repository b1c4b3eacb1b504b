"""Parses params.yaml and DVC's files to the same values as DVC does, but much faster.

DVC reads YAML 1.2 with ruamel.yaml. This module adapts PyYAML's C parser, which follows YAML 1.1.
"""

import re
from typing import Any, ClassVar

import yaml

from digitlab.core.errors import DigitlabError

_TAG = "tag:yaml.org,2002:"
_EXPONENT = "[eE][-+]?[0-9]+"
# The patterns by which DVC's parser recognises a boolean or a number. They replace PyYAML's.
_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": rf"[-+]?[0-9][0-9_]*(\.[0-9_]*({_EXPONENT})?|{_EXPONENT})"
    r"|[-+]?\.[0-9_]+([eE][-+][0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "int": "(?!_)[-+]?(0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+|[0-9_]+)",
}
_INITIALS = "tTfF+-.0123456789"  # the characters that a boolean or a number can start with


class _Yaml12Loader(yaml.CSafeLoader):
    """PyYAML's loader, changed to read scalars as YAML 1.2 does and to refuse repeated keys."""

    # PyYAML's rules for guessing a scalar's type, without those that `_SCALARS` replaces.
    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        initial: [(tag, regex) for tag, regex in rules if tag.removeprefix(_TAG) not in _SCALARS]
        for initial, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_yaml_int(self, node: Any) -> int:
        """Read an integer. Only 0b, 0o and 0x change the base, so 010 is ten."""
        text = node.value.replace("_", "")
        has_base_prefix = re.search("[box]", text)
        return int(text, base=0 if has_base_prefix else 10)  # base 0 means: go by the prefix

    def flatten_mapping(self, node: Any) -> None:
        """Replace a merge key, as in `<<: [*a, *b]`, by the keys of the mappings that it names.

        The node's own keys win over merged keys, and `a` wins over `b`. PyYAML's own method gets
        that order wrong if `b` itself merges `a`.
        """
        merges = [(key, value) for key, value in node.value if key.tag == f"{_TAG}merge"]
        if len(merges) > 1:
            raise _repeated_key_error(merges[1][0])
        for key, value in merges:
            node.value.remove((key, value))
            node.merged = True  # this tells `construct_mapping` to allow repeated keys
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1}: << takes only mappings.")
                self.flatten_mapping(source)
                node.value = source.value + node.value  # of two equal keys, the later one wins

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Build a dict. A repeated key is an error, unless `<<` has merged other keys in."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value) and not hasattr(node, "merged"):
            seen = set()
            for key_node, _ in node.value:
                key = self.construct_object(key_node)
                if key in seen:
                    raise _repeated_key_error(key_node)
                seen.add(key)
        return mapping


def _repeated_key_error(key: Any) -> yaml.YAMLError:
    return yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}. Keep one.")


for _kind, _pattern in _SCALARS.items():
    _Yaml12Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})$"), _INITIALS)
_Yaml12Loader.add_constructor(f"{_TAG}int", _Yaml12Loader.construct_yaml_int)


def parse_yaml(text: str | bytes, name: object) -> Any:
    """Parse YAML as DVC does: 1e-05 is a number, 010 is ten and `no` is text.

    `name` is what an error message calls the text, usually its file.
    """
    try:
        return yaml.load(text, _Yaml12Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise DigitlabError(f"{name} is not valid YAML: {error}") from error
