"""The manual's links lead somewhere, and its short examples are true."""

import re
from pathlib import Path

import pytest

from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.project.validation import validate_params

ROOT = Path(__file__).parents[2]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_name_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def first_block(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(r"```\w+\n(.*?)```", text, re.S)[1]


def test_the_loss_that_methods_quotes_is_in_the_source():
    assert first_block("methods.md") in (ROOT / "src/digitlab/models/neural/losses.py").read_text()


def test_the_example_of_params_is_a_valid_file(monkeypatch):
    monkeypatch.chdir(ROOT)
    params = validate_params(parse_yaml(first_block("params.md"), "params.md"))
    assert params.headline in params.models
