"""Saving a `kind: sklearn` model with skops, so that equal models give equal bytes.

A skops file is a zip archive. Its schema.json is a tree with a node for each Python object, and
each array is a file beside it. skops names nodes and files by their objects' memory addresses, and
stamps the files with the time. Here nodes are numbered in order, and files are named by their
content. The result is still a file that `skops.io.load` reads.
"""

import io
import json
from pathlib import PurePosixPath
from typing import Any
from zipfile import ZipFile, ZipInfo

from digitlab.core.files import digest

_SCHEMA = "schema.json"
_UNIX = 3  # the zip format's code for the system that wrote a file
# Python may or may not use one object for two equal numbers, texts or tuples. So these nodes get no
# id, which would show whether it did.
_IMMUTABLE_NODES = {"JsonNode", "TupleNode", "BytesNode", "TypeNode", "FunctionNode", "DTypeNode"}
# The attributes in which GridSearchCV and its like keep how long their fits took. They differ from
# run to run, so they are stored as None.
_TIMINGS = {"refit_time_", "mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time"}
_NONE_NODE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
}


def reproducible_dump(estimator: object) -> bytes:
    """The bytes of a skops file of the estimator, with no memory address or time in them."""
    import skops.io  # slow, as it imports all of scikit-learn

    with ZipFile(io.BytesIO(skops.io.dumps(estimator))) as original:
        rewriter = _SchemaRewriter(original)
        schema = rewriter.rewritten(json.loads(original.read(_SCHEMA)))
    result = io.BytesIO()
    with ZipFile(result, "w") as archive:
        for name, content in {_SCHEMA: json.dumps(schema).encode(), **rewriter.files}.items():
            entry = ZipInfo(name)  # with a fixed date
            entry.create_system = _UNIX  # or else Windows would write other bytes
            archive.writestr(entry, content)
    return result.getvalue()


class _SchemaRewriter:
    """Rewrites the schema of a skops file, and collects in `files` the arrays that it names."""

    def __init__(self, original: ZipFile) -> None:
        self._original = original
        self._numbers: dict[int, int] = {}  # the number that replaces each memory address
        self.files: dict[str, bytes] = {}

    def rewritten(self, part: Any) -> Any:
        """A copy of any part of the schema, without the values that differ from run to run.

        Those values are memory addresses, and the fit times that GridSearchCV and its like record.
        """
        if isinstance(part, list):
            return [self.rewritten(item) for item in part]
        if not isinstance(part, dict):
            return part
        is_node = isinstance(part.get("__loader__"), str)
        if is_node:
            part = self._without_addresses(part)
        timings = {key: _NONE_NODE for key in part if key in _TIMINGS}
        return {key: self.rewritten(value) for key, value in (part | timings).items()}

    def _without_addresses(self, node: dict[str, Any]) -> dict[str, Any]:
        """A copy of one node that does not depend on where its object lay in memory.

        Its id becomes a serial number, or is dropped if the object is immutable. Its file, if it
        has one, is renamed to a hash of the content.
        """
        node = dict(node)
        loader = node["__loader__"]
        address = node.pop("__id__", None)
        is_scalar = loader == "NdArrayNode" and node["__class__"] != "ndarray"
        if address and loader not in _IMMUTABLE_NODES and not is_scalar:
            node["__id__"] = self._numbers.setdefault(address, len(self._numbers) + 1)
        if "file" in node:
            content = self._original.read(node["file"])
            node["file"] = digest(content) + PurePosixPath(node["file"]).suffix
            self.files[node["file"]] = content
        if loader == "SetNode":  # the order of a set of texts differs between processes
            node["content"] = sorted(node["content"], key=self._as_text)
        return node

    def _as_text(self, node: dict[str, Any]) -> str:
        """A node as JSON text, by which the members of a set are sorted.

        A new rewriter is used, so that the ids in the text do not depend on earlier nodes.
        """
        return json.dumps(_SchemaRewriter(self._original).rewritten(node))
