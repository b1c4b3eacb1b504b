"""Filling in the Jinja templates of the report and of `digitlab compare --format html`.

A page is one self-contained file: its figures are embedded, and it loads nothing.
"""

import base64
from pathlib import Path
from typing import Any

import jinja2

from digitlab.reporting import text

_HEADINGS = {"f1": "F1", "auc": "AUC"}


def render(template: str, **content: Any) -> str:
    """The HTML of a template in templates/, which gets `content` as its variables."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": text.number,
        "count": "{:,}".format,
        "heading": lambda name: _HEADINGS.get(name, name.replace("_", " ")),
        "embedded": lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}",
    }
    return environment.get_template(template).render(content, text=text, zip=zip)
