"""Self-contained HTML pages, from the templates beside this file."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from digitlab.reporting import text

_HEADINGS = {"f1": "F1", "auc": "AUC"}


def render(template: str, **content: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "score": text.number,
        "count": "{:,}".format,
        "heading": lambda name: _HEADINGS.get(name, name.replace("_", " ")),
        "embedded": lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}",
    }
    return pages.get_template(template).render(content, text=text, zip=zip)
