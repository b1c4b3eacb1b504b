"""Parsing YAML to the values that DVC finds in it, without the wait for importing DVC."""

import re
from typing import Any, ClassVar

import yaml

from digitlab.core.errors import DigitlabError

_TAG = "tag:yaml.org,2002:"
_EXPONENT = "[eE][-+]?[0-9]+"
# PyYAML follows YAML 1.1. These are the rules of 1.2, in the form that DVC's reader has them.
_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": rf"[-+]?[0-9][0-9_]*(\.[0-9_]*({_EXPONENT})?|{_EXPONENT})"
    r"|[-+]?\.[0-9_]+([eE][-+][0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "int": "(?!_)[-+]?(0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+|[0-9_]+)",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].removeprefix(_TAG) not in _SCALARS]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_yaml_int(self, node: Any) -> int:
        text = node.value.replace("_", "")
        return int(text, 0 if re.search("[box]", text) else 10)

    def flatten_mapping(self, node: Any) -> None:
        """Of merged mappings the first wins. PyYAML errs if a later one merges it too."""
        merges = [pair for pair in node.value if pair[0].tag == f"{_TAG}merge"]
        if len(merges) > 1:
            raise _given_twice(merges[1][0])
        for key, value in merges:
            node.value.remove((key, value))
            node.merged = True
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1}: << takes only mappings.")
                self.flatten_mapping(source)
                node.value = source.value + node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Refuse a key that is given twice, unless `<<` merges keys in."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value) and not hasattr(node, "merged"):
            keys = [self.construct_object(key) for key, _ in node.value]
            raise _given_twice(next(node.value[i][0] for i, k in enumerate(keys) if k in keys[:i]))
        return mapping


def _given_twice(key: Any) -> yaml.YAMLError:
    return yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}. Keep one.")


for _kind, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})$"), "tTfF+-.0123456789")
_Loader.add_constructor(f"{_TAG}int", _Loader.construct_yaml_int)


def parse_yaml(text: str | bytes, name: object) -> Any:
    """YAML 1.2, as DVC reads it: 1e-05 is a number, 010 is ten and `no` is text."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise DigitlabError(f"{name} is not valid YAML: {error}") from error
