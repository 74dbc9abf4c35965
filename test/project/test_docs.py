"""The manual against the code."""

import dataclasses
import re
import shlex
from pathlib import Path

import pytest

from uw_perception.cli.main import build_parser
from uw_perception.ros.launch_files.plans import DETECTOR_ARGUMENTS
from uw_perception.ros.settings import PARAMETERS
from uw_perception.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def rows(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("| `")]


def names(table):
    return {name for row in table for name in re.findall("`([^`]+)`", row[0])}


def test_every_parameter_is_documented_as_it_is():
    def row(parameter):
        default = str(parameter.default[0] if isinstance(parameter.default, list) else parameter.default).lower()
        values = "{:g} to {:g}".format(*parameter.limits) if parameter.limits else ", ".join(parameter.choices)
        cells = [f"`{parameter.name}`", f"`{default}`" if default else "empty", values or "list" * parameter.is_list]
        return [*cells, "yes" * parameter.live, parameter.description]

    assert rows("node.md", "Parameters") == [row(parameter) for parameter in PARAMETERS.values()]


def test_every_launch_argument_and_recipe_key_is_documented():
    assert names(rows("launch.md", "Arguments")) == set(DETECTOR_ARGUMENTS)
    assert names(rows("training.md", "Recipes")) >= {field.name for field in dataclasses.fields(Recipe)}


def test_every_topic_of_the_running_node_is_documented(bench):
    bench.start_node(depth_topics="depth")
    status = bench.status(lambda status: "backend" in status)
    published = {
        name.removeprefix(bench.namespace): types[0].rpartition("/")[2]
        for name, types in bench.node.get_publisher_names_and_types_by_node("uw_detector", bench.namespace)
        if not name.endswith(("/rosout", "/parameter_events", "/transition_event"))
    }
    assert published == {row[0].strip("`"): row[1].strip("`") for row in rows("node.md", "Topics")}
    text = (ROOT / "docs/node.md").read_text()
    assert all(f"`{key}`" in text for key in status.keys() - {"name", "level", "message"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_exist_and_commands_parse(page):
    text = page.read_text()
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#:]+)[#)]", text))
    for line in re.findall(r"^(?:uw-perception|scripts/run) (.*)$", text, re.MULTILINE):
        assert build_parser().parse_args(shlex.split(line, comments=True)).run
