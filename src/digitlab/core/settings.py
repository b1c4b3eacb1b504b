"""Checking settings against the annotations of the dataclass that takes them."""

import dataclasses
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.errors import DigitlabError, suggest

T = TypeVar("T")
Count = Annotated[int, Ge(1), Le(10**8)]
Seed = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Lt(1)]


def build(cls: type[T], settings: object) -> T:
    """Make a dataclass from users' settings. Any error starts with the offending key."""
    return cls(**checked(cls, settings))


def checked(cls: type, settings: object) -> dict[str, Any]:
    """The settings in their annotated types. Any error starts with the offending key."""
    from pydantic import ValidationError

    if not isinstance(settings, Mapping):
        raise DigitlabError(f"<keys>: expected `key: value` lines, not {settings!r}.")
    adapters = _adapters(cls)
    values = {}
    for key, value in settings.items():
        if key not in adapters:
            raise DigitlabError(f"{key}: unknown key. {suggest(key, adapters)}")
        try:
            values[key] = adapters[key].validate_python(value)
        except ValidationError as error:
            wanted = " or ".join(dict.fromkeys(_wanted(e["msg"]) for e in error.errors()))
            raise DigitlabError(f"{key}: {value!r} is not allowed. It {wanted}.") from None
        if isinstance(value, bool) and not isinstance(values[key], bool):
            raise DigitlabError(f"{key}: {value!r} is not allowed. It should be a number.")
    for field in dataclasses.fields(cls):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise DigitlabError(f"{field.name}: this key is missing. Add it.")
    return values


def _wanted(message: str) -> str:
    """pydantic's message, in a params file's terms."""
    wanted = re.split(", unable| after validation", message[max(message.find("should"), 0) :])[0]
    return re.sub("a valid (tuple|list)", "a list in [brackets]", wanted)


@cache
def _adapters(cls: type) -> dict[str, Any]:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)
    hints = get_type_hints(cls, include_extras=True)
    return {f.name: TypeAdapter(hints[f.name], config=config) for f in dataclasses.fields(cls)}
