"""The parts of reports: charts in one style, and self-contained pages that escape every value and run nothing."""

from __future__ import annotations

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from noto_cjk_sans_jp_regular import FONT_PATH

from uw_perception import __version__
from uw_perception.core.errors import FrameError, SourceError
from uw_perception.core.frames import Image, Picture
from uw_perception.core.lettering import legible, with_fonts
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.sources.source import Source

fontManager.addfont(str(FONT_PATH))
_STYLE: Any = {
    "text.parse_math": False,  # a class may be called "$5"
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "font.family": ["sans-serif", "Noto Sans CJK JP"],  # for the widths of the names
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6ebee",
}


def data_uri(media_type: str, data: bytes) -> str:
    """Bytes as a URI that a page can hold."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def jpeg_uri(image: Image) -> str:
    """A BGR image as a URI that a page can hold."""
    return data_uri("image/jpeg", encode_jpeg(image, 82))


def pictures_again(source: Source, indices: Collection[int], long_side: int) -> Iterator[tuple[int, Picture]]:
    """Read some frames again for a report. One that can no longer be read is noted, as the results are still good."""
    missing, cause = set(indices), ""
    try:
        for frame in source.fetch(indices) if indices else ():
            try:
                picture = frame.load(long_side)
            except FrameError as error:
                cause = str(error)
            else:
                missing.remove(frame.index)
                yield frame.index, picture
    except SourceError as error:
        cause = str(error)
    if missing:
        source.note(
            f"{source.name} could not be read again for {len(missing)} of the report's pictures. {cause}".strip()
        )


def percent(fraction: float | None) -> str:
    """A fraction as a percentage with one decimal, or a dash for None."""
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def rate(value: float | None) -> str:
    """A rate with three significant figures, or whole from 100, or a dash for None."""
    if value is None:
        return "–"
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill one of the `templates` with these values."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(percent=percent, rate=rate)
    path.write_text(environment.get_template(template).render(version=__version__, **values), "utf-8", "replace")


class Chart(Figure):
    """A figure that can be embedded in a page."""

    def uri(self) -> str:
        svg = io.BytesIO()
        self.savefig(svg, format="svg")
        return data_uri("image/svg+xml", with_fonts(svg.getvalue().decode()).encode())


@contextlib.contextmanager
def chart(width: float, height: float) -> Iterator[Chart]:
    """Make a chart of this size in inches. Save it inside the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        yield Chart(figsize=(width, height), layout="constrained")


def legend(axes: Axes, names: Sequence[str], corner: Any = "lower left") -> None:
    """Name the lines. The space keeps matplotlib from hiding a name that starts with an underscore."""
    axes.legend(axes.get_lines(), [" " + legible(name[:32]) for name in names], loc=corner)
