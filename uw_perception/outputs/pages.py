"""Self-contained HTML pages. Every value is escaped, and the page may load and run nothing."""

from __future__ import annotations

import base64
from pathlib import Path

import jinja2

from uw_perception import __version__
from uw_perception.core.frames import Image
from uw_perception.imaging.codecs import encode_jpeg


def data_uri(media_type: str, data: bytes) -> str:
    """Bytes as a URI that a page can hold."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def jpeg_uri(image: Image) -> str:
    """A BGR image as a URI that a page can hold."""
    return data_uri("image/jpeg", encode_jpeg(image, 82))


def percent(fraction: float | None) -> str:
    """A fraction as a percentage with one decimal, or a dash for None."""
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill one of the `templates` with these values."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = percent
    path.write_text(environment.get_template(template).render(version=__version__, **values), "utf-8", "replace")
