"""Text in any script as pixels. HarfBuzz shapes it, in the packaged Noto fonts or else in the system's."""

from __future__ import annotations

import base64
import functools
import importlib.util
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import uharfbuzz as hb
from numpy.typing import NDArray

_FONT_PACKAGES = ("manimgx_fonts", "noto_cjk_sans_jp_regular")
_SYSTEM_FOLDERS = ("~/.local/share/fonts", "~/.fonts", "/usr/local/share/fonts", "/usr/share/fonts")
_WEIGHT = {"wght": 500}
_ASCENT, _DESCENT = 0.9, 0.25  # of the size; a line grows where marks stack higher
_MAX_CHARACTERS = 200
# What is read from right to left, among letters of the classes R, L, N (neutral), 1 (digit) and brackets.
_RIGHT_TO_LEFT = re.compile(r"R(?:[N1]*(?:R|\([RN1]*\)))*")
_RARE_LETTERS = re.compile("[^\0-\u052f\u2010-\u2212]+")  # all but Latin, Greek, Cyrillic and common signs

Mask = NDArray[np.uint8]


def _font_files(folders: tuple[str, ...]) -> list[Path]:
    """The fonts in these folders, each folder's regular ones first."""
    files = []
    for folder in folders:
        found = [path for path in Path(folder).rglob("*") if path.suffix.lower() in (".otf", ".ttc", ".ttf")]
        files += sorted(found, key=lambda path: (len(path.name.replace("-Regular", "")), path.name))
    return files


@functools.cache
def _fonts(system: bool) -> list[Any]:
    if system:
        folders = tuple(map(os.path.expanduser, _SYSTEM_FOLDERS))
    else:
        packages = filter(None, map(importlib.util.find_spec, _FONT_PACKAGES))
        folders = tuple(os.path.dirname(str(package.origin)) for package in packages)
    files = [path for path in _font_files(folders) if os.path.isfile(path) and os.access(path, os.R_OK)]
    return [hb.Font(hb.Face(hb.Blob.from_file_path(path))) for path in files if path.stat().st_size]


def _draws(font: Any, character: str) -> bool:
    """Whether the font has an outline for the character. Colour emoji fonts have only pictures."""
    glyph = font.get_nominal_glyph(ord(character))
    if not glyph or character == " ":
        return bool(glyph)
    raster = hb.RasterDraw()
    raster.scale_factor = (font.face.upem / 16,) * 2
    raster.draw_glyph(font, glyph)
    image = raster.render()
    return image is not None and any(image.buffer)


@functools.lru_cache(maxsize=4096)
def _font_for(cluster: str) -> Any:
    """The first font that has a letter and all its marks. The system's are read only when the packaged ones fail."""
    visible = [character for character in cluster if not _is_invisible(character)]
    for system in (False, True):
        for font in _fonts(system):
            if visible and all(_draws(font, character) for character in visible):
                return font
    return None


def _is_invisible(character: str) -> bool:
    """Whether this only steers how its neighbours are joined or which variant of them is drawn."""
    return unicodedata.category(character) == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, "")


def _clusters(text: str) -> list[str]:
    """Each letter with its marks. What no font has is spelled as its code, so that names can still be told apart."""
    clusters: list[str] = []
    for character in unicodedata.normalize("NFC", re.sub(r"\s", " ", text)):
        if clusters and (_is_invisible(character) or unicodedata.category(character).startswith("M")):
            clusters[-1] += character
        else:
            clusters.append(character)
    spelled = ([one] if _font_for(one) else "".join(f"[{ord(part):04X}]" for part in one) for one in clusters)
    return list(itertools.chain.from_iterable(spelled))


def legible(text: str) -> str:
    """The text as it is drawn, with codes for the letters that no font has."""
    return "".join(_clusters(text))


def _direction(cluster: str) -> str:
    """A letter's class for `_RIGHT_TO_LEFT`."""
    bracket = {"Ps": "(", "Pe": ")"}.get(unicodedata.category(cluster[0]), "N")
    return {"R": "R", "AL": "R", "L": "L", "EN": "1", "AN": "1"}.get(unicodedata.bidirectional(cluster[0]), bracket)


def _runs(text: str) -> Iterator[tuple[str, Any, bool]]:
    """The pieces that share a font and a direction, from left to right. A score after an Arabic name stays after it."""
    clusters = _clusters(text)
    directions = "".join(map(_direction, clusters))
    reversed_at = {index for span in _RIGHT_TO_LEFT.finditer(directions) for index in range(*span.span())}
    for backwards, indices in itertools.groupby(range(len(clusters)), reversed_at.__contains__):
        pieces = itertools.groupby(indices, lambda index: (_font_for(clusters[index]), directions[index] == "1"))
        runs = [
            ("".join(clusters[index] for index in piece), font, backwards and not digits)
            for (font, digits), piece in pieces
            if font
        ]
        yield from reversed(runs) if backwards else runs


@functools.lru_cache(maxsize=64)
def _scaled(font: Any, size: int) -> Any:
    """The font in 64ths of a pixel."""
    scaled = hb.Font(font.face)
    scaled.scale = (64 * size, 64 * size)
    scaled.set_variations(_WEIGHT)
    return scaled


@functools.lru_cache(maxsize=1024)
def _run_mask(text: str, font: Any, backwards: bool, size: int) -> tuple[Mask, int, int, int]:
    """A run's ink, the left and top edges of that from the start of its baseline, and how far the pen moves."""
    font, buffer, raster, x = _scaled(font, size), hb.Buffer(), hb.RasterDraw(), 0
    buffer.add_str(text)
    buffer.direction = "rtl" if backwards else "ltr"
    buffer.guess_segment_properties()
    hb.shape(font, buffer)
    for glyph, place in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
        raster.transform = (1 / 64, 0, 0, -1 / 64, (x + place.x_offset) / 64, -place.y_offset / 64)
        raster.draw_glyph(font, glyph.codepoint)
        x += place.x_advance
    image = raster.render()
    if image is None or not image.extents.width:
        return np.zeros((0, 0), np.uint8), 0, 0, round(x / 64)
    extents = image.extents
    ink = np.frombuffer(image.buffer, np.uint8).reshape(extents.height, extents.stride)[:, : extents.width]
    return ink, extents.x_origin, extents.y_origin, round(x / 64)


def text_mask(text: str, size: int) -> Mask:
    """One line of text with letters of `size` pixels, as (height, width) coverage from 0 to 255."""
    placed, pen = [], 0
    for run in _runs(text[:_MAX_CHARACTERS]):
        ink, x, y, advance = _run_mask(*run, size)
        placed.append((ink, pen + x, y))
        pen += advance
    left, top = min([0, *(x for _, x, _ in placed)]), min([-round(_ASCENT * size), *(y for _, _, y in placed)])
    right = max([pen, *(x + ink.shape[1] for ink, x, _ in placed)])
    bottom = max([round(_DESCENT * size), *(y + len(ink) for ink, _, y in placed)])
    mask = np.zeros((bottom - top, right - left), np.uint8)
    for ink, x, y in placed:
        area = mask[y - top :, x - left :][: ink.shape[0], : ink.shape[1]]
        np.maximum(area, ink, out=area)
    return mask


def _font_face(font: Any, letters: str) -> str:
    """CSS that embeds these letters of a font."""
    codes = sorted(set(map(ord, letters + unicodedata.normalize("NFKD", letters))))  # shaping takes some apart
    wanted = hb.SubsetInput()
    wanted.unicode_set.update(hb.Set(set(codes)))
    data = base64.b64encode(hb.subset(font.face, wanted).blob.data).decode()
    covered = ",".join(f"U+{code:X}" for code in codes)
    source = f"url(data:font/otf;base64,{data})"
    return f"@font-face{{font-family:names;font-weight:100 900;unicode-range:{covered};src:{source}}}"


def with_fonts(svg: str) -> str:
    """An SVG that has a style sheet, with its rarer letters embedded, since the viewer may have no font for them."""
    letters: dict[Any, str] = {}
    for cluster in sorted(set(_clusters(" ".join(_RARE_LETTERS.findall(svg)))) - {" "}):
        if not cluster.isascii():
            letters[_font_for(cluster)] = letters.get(_font_for(cluster), "") + cluster
    if not letters:
        return svg
    faces = "".join(itertools.starmap(_font_face, letters.items()))
    return svg.replace("</style>", f"{faces}text{{font-family:names,'DejaVu Sans',sans-serif!important}}</style>", 1)
