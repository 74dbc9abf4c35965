"""Charts in one style, drawn without a display."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uw_perception.outputs.pages import data_uri

_STYLE: Any = {
    "text.parse_math": False,  # a class may be called "$5"
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6ebee",
}


class Chart(Figure):
    """A figure that can be embedded in a page."""

    def uri(self) -> str:
        svg = io.BytesIO()
        self.savefig(svg, format="svg")
        return data_uri("image/svg+xml", svg.getvalue())


@contextlib.contextmanager
def chart(width: float, height: float) -> Iterator[Chart]:
    """Make a chart of this size in inches. Save it inside the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Chart(figsize=(width, height), layout="constrained")


def legend(axes: Axes, names: Sequence[str], corner: Any = "lower left") -> None:
    """Name the lines. The space keeps matplotlib from hiding a name that starts with an underscore."""
    axes.legend(axes.get_lines(), [f" {name:.32}" for name in names], loc=corner)
