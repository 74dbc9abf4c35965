import pytest

from uw_perception.core.errors import ConfigError, ModelError
from uw_perception.networks.architecture import load_architecture
from uw_perception.training.initialization import choose_architecture
from uw_perception.training.recipe import Recipe, load_recipe

CLEAN = "base: stock\noptimizer: adamw\nrate: 0.002\nscale: [0.5, 1.25]\narchitecture:\n  blocks: {4: lark}\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40))


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
    return load_recipe(str(tmp_path / "recipe.yaml"), {})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("0.002", "2e-3"), "utf-8"),
        (CLEAN.replace("adamw", "AdamW").replace("lark", "LarK").replace("stock", "Stock"), "utf-8"),
        (CLEAN.replace("lark", "\uff4c\uff41\uff52\uff4b"), "utf-8"),
    ],
)
def test_a_recipe_loads_as_users_save_it(tmp_path, text, encoding):
    recipe = load(tmp_path, text, encoding)
    assert (recipe.optimizer, recipe.rate, recipe.scale, recipe.momentum) == ("adamw", 0.002, (0.5, 1.25), 0.937)
    assert choose_architecture(recipe, None) == {"size": "n", "blocks": {4: "lark"}}


def test_an_empty_recipe_is_the_default(tmp_path):
    assert load(tmp_path, "# nothing yet\n") == Recipe()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scale: " + "[" * 5000 + "]" * 5000, "nested"),
        (ALIASES, "aliases"),
        (MERGES, "aliases"),
        ("architecture: &a {blocks: *a}", "aliases"),
        ("epochs: true", "whole number"),
        ("epochs: 1" + "0" * 400, "whole number"),
        ("rate: .nan", "a number"),
        ("scale: '12'", "two rising numbers"),
        ("architecture: [lark]", "architecture must be"),
        ("base: [stock]", "must name a recipe"),
        ("- [epochs, 3]", "key: value"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recipe_is_refused(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_an_architecture_file_has_the_same_limits(tmp_path):
    (tmp_path / "network.yaml").write_text(ALIASES)
    with pytest.raises(ModelError, match="aliases"):
        load_architecture(str(tmp_path / "network.yaml"))
