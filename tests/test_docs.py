"""The manual against the code."""

import re
import shlex
from pathlib import Path

import pytest

from scripts.configuration import page
from twotower.cli import parser
from twotower.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def test_the_configuration_page_is_what_the_code_says():
    assert (ROOT / "docs/configuration.md").read_text() == page(), "run `make docs`"


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere_and_commands_and_configs_parse(file, tmp_path):
    text = file.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (file.parent / link).exists(), link
    for command in re.findall(r"^(?:\$ )?twotower ([a-z].*)$", "".join(blocks(text, "sh")), re.M):
        assert parser().parse_args(shlex.split(command, comments=True)).main
    for toml in blocks(text, "toml"):
        store = "" if re.search("^store", toml, re.M) else 'store = "store"\n'
        events = "" if "[events]" in toml else '[events]\npath = "events"\n'
        (tmp_path / "twotower.toml").write_text(store + toml + events)
        assert load_config(tmp_path / "twotower.toml").store


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
