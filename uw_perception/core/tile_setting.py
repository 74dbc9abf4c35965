"""The `tiles` setting, which the commands, the node, the launch file and `Detector.load` all take."""

from __future__ import annotations

from uw_perception.core.errors import ConfigError

AUTO, OFF = "auto", "off"
TILE_RANGE = (128, 16_384)


def parse_tiles(value: object) -> str:
    """`auto`, `off`, or a tile's side in pixels, as text. False means `off`, since that is how YAML reads the word."""
    text = OFF if value is False else str(value).strip().lower()
    if text in (AUTO, OFF):
        return text
    if len(text) < 10 and text.isdecimal() and TILE_RANGE[0] <= int(text) <= TILE_RANGE[1]:
        return str(int(text))
    raise ConfigError(
        f"tiles must be auto, off, or a tile's side from {TILE_RANGE[0]} to {TILE_RANGE[1]} pixels, not {value!r:.50}."
    )


def fixed_tile(tiles: str, size_wh: tuple[int, int]) -> int | None:
    """The tile that a parsed setting prescribes for a picture of this size. One that fits in a tile needs none."""
    return int(tiles) if tiles.isdecimal() and int(tiles) < max(size_wh) else None
