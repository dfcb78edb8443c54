import re
import shlex

import pytest

from docs import configuration
from t2igan.cli.app import app
from t2igan.settings import load_config
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def test_the_configuration_page_is_current():
    assert configuration.PAGE.read_text() == configuration.page(), "run: python -m docs.configuration"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text().replace("\\\n", "")
    for command in re.findall(r"^t2igan (.*)", text, re.MULTILINE):
        _, bound, _ = app.parse_args(shlex.split(command, comments=True), exit_on_error=False)
        if command.startswith("train") and "--plugin" not in command:
            load_config(*bound.args, bound.kwargs.get("set", []))
    assert [link for link in re.findall(r"\]\(([^):#]+)\)", text) if not (page.parent / link).exists()] == []


def test_each_ablation_in_the_docs_is_a_model_of_its_own():
    tables = re.findall(r"`t2igan train (\S+) …` \|\n.*\n((?:\|.*\n)+)", (REPOSITORY / "docs/models.md").read_text())
    models = [
        load_config(preset, re.findall(r"--set ([^ `]+)", row)).model
        for preset, rows in tables
        for row in rows.splitlines()
    ]
    assert len(set(models)) == 10 and models[0] == load_config("attngan-cub").model
