"""Checking users' settings against the type annotations of the dataclass that takes them.

Models, splits and hints declare their settings as fields, with types such as `Positive` below. That
one declaration checks both params.yaml and the library's keyword arguments, by way of pydantic.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import MISSING
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.errors import DigitlabError, suggest

T = TypeVar("T")
Count = Annotated[int, Ge(1), Le(10**8)]
Seed = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Proportion = Annotated[float, Ge(0), Lt(1)]


def build(cls: type[T], settings: object) -> T:
    """Make a dataclass from users' settings. Any error starts with the offending key."""
    return cls(**checked(cls, settings))


def checked(cls: type, settings: object) -> dict[str, Any]:
    """Check a mapping of settings for a dataclass, and convert each value to its field's type.

    Any error starts with the offending key.
    """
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
            requirements = (_requirement(fault["msg"]) for fault in error.errors())
            wanted = " or ".join(dict.fromkeys(requirements))
            raise DigitlabError(f"{key}: {value!r} is not allowed. It {wanted}.") from None
        # pydantic accepts true and false as the numbers 1 and 0, which would hide a mistake.
        if isinstance(value, bool) and not isinstance(values[key], bool):
            raise DigitlabError(f"{key}: {value!r} is not allowed. It should be a number.")
    for field in dataclasses.fields(cls):
        required = field.default is MISSING and field.default_factory is MISSING
        if required and field.name not in values:
            raise DigitlabError(f"{field.name}: this key is missing. Add it.")
    return values


def _requirement(message: str) -> str:
    """Reword one of pydantic's error messages for a user who is editing a YAML file.

    For example, "Input should be a valid tuple" becomes "should be a list in [brackets]".
    """
    from_should = message[max(message.find("should"), 0) :]
    requirement = re.split(", unable| after validation", from_should)[0]
    return re.sub("a valid (tuple|list)", "a list in [brackets]", requirement)


@cache
def _adapters(cls: type) -> dict[str, Any]:
    """Make a pydantic validator for each field of a dataclass."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)
    hints = get_type_hints(cls, include_extras=True)
    names = [field.name for field in dataclasses.fields(cls)]
    return {name: TypeAdapter(hints[name], config=config) for name in names}
