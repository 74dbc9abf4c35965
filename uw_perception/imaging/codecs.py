"""JPEG, PNG and the like, to and from arrays."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ImageOps, ImageSequence
from PIL.Image import DecompressionBombError
from PIL.Image import open as open_image  # bound now: Ultralytics later replaces it with one that wants pip

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import Image, Picture
from uw_perception.imaging.white_level import Whiteness, own_white, to_8_bits

MAX_PIXELS = 80_000_000  # 8K video has 33 million
MAX_PAGES = 100_000
CAMERA_RAW = "is camera RAW, which is not read. Develop it to JPEG or TIFF first, for example with darktable."
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
_AVIF_BRANDS = {b"avif", b"avis"}
_EXIF_ORIENTATION = 0x112
_TIFF_SUBFILE_TYPE, _TIFF_PHOTOMETRIC, _TIFF_SUB_IFDS, _TIFF_DNG_VERSION = 254, 262, 330, 50706
_PREVIEW_OR_MASK = 0b101  # in a subfile type
_SENSOR_DATA = (32803, 34892)  # as photometric interpretations
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class Probe(NamedTuple):
    """What an image file's header says."""

    format: str
    stored_wh: tuple[int, int]
    orientation: int


def check_size(width: int, height: int) -> None:
    """Raise `FrameError` for an image that is empty or past the limit."""
    if not 0 < width * height <= MAX_PIXELS:
        raise FrameError(f"The image claims to be {width}×{height}; the limit is 1 to {MAX_PIXELS:,} pixels.")


@contextlib.contextmanager
def _as_frame_error(problem: str) -> Iterator[None]:
    try:
        yield
    except FrameError:
        raise
    except DecompressionBombError as error:
        raise FrameError(f"The image claims more than the limit of {MAX_PIXELS:,} pixels.") from error
    except Exception as error:  # damage makes the libraries raise anything
        raise FrameError(problem) from error


def _brands(file: BinaryIO) -> set[bytes]:
    """What an ISO media file, such as a HEIC picture or an MP4, declares itself to be."""
    head = file.read(128)
    file.seek(0)
    end = min(int.from_bytes(head[:4], "big"), len(head)) if head[4:8] == b"ftyp" else 0
    return {head[start : start + 4] for start in range(8, end, 4)}


def _open(file: BinaryIO) -> Any:
    """A Pillow image of which only the header has been read. Its format is told from its content."""
    brands = _brands(file)
    if brands & _AVIF_BRANDS:
        return open_image(file, formats=("AVIF",))
    if brands & _HEIF_BRANDS:
        from pillow_heif import HeifImageFile  # libheif joins the tiles, and turns the picture upright

        return HeifImageFile(file)
    if b"crx " in brands:
        raise FrameError(f"The file {CAMERA_RAW}")
    is_canon_raw = file.read(11)[8:] == b"CR\x02"
    opened = open_image(file, formats=_PILLOW_FORMATS)
    if opened.format == "TIFF" and (is_canon_raw or _is_camera_raw(opened)):
        raise FrameError(f"The file {CAMERA_RAW}")
    return opened


def _is_camera_raw(tiff: Any) -> bool:
    """Most RAW formats are TIFF files in which the only picture that a TIFF reader finds is a preview."""
    tags = tiff.tag_v2
    hides_picture = _TIFF_SUB_IFDS in tags and tags.get(_TIFF_SUBFILE_TYPE, 0) & 1
    return bool(hides_picture or _TIFF_DNG_VERSION in tags or tags.get(_TIFF_PHOTOMETRIC) in _SENSOR_DATA)


def _probe(file: BinaryIO) -> Probe:
    with _as_frame_error("The data is not a JPEG, PNG, HEIC, AVIF, BMP, TIFF, WebP, GIF or PPM image."):
        opened = _open(file)
        check_size(*opened.size)
        exif = opened.getexif() if "exif" in opened.info else {}
        kind = "JPEG" if opened.format == "MPO" else str(opened.format)
        return Probe(kind, opened.size, exif.get(_EXIF_ORIENTATION, 1))


def probe(data: Any) -> Probe:
    """Read the header only, so that an absurd size is refused before any memory is spent on it."""
    return _probe(io.BytesIO(data))


def format_of(path: Path) -> str | None:
    """The format of an image file, whatever its name says. It is `RAW` for camera RAW, and None for anything else."""
    try:
        with path.open("rb") as file:
            return _probe(file).format
    except FrameError as error:
        return "RAW" if CAMERA_RAW in str(error) else None


def _from_pillow(opened: Any, *, upright: bool = True) -> Picture:
    check_size(*opened.size)
    image = ImageOps.exif_transpose(opened) if upright else opened
    if image.mode.startswith("I;16"):
        return Picture.of(np.asarray(cv2.cvtColor(to_8_bits(np.asarray(image)), cv2.COLOR_GRAY2BGR), np.uint8))
    return Picture.of(np.asarray(cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR), np.uint8))


def decode(data: Any, *, upright: bool, long_side: int | None = None, white: Whiteness = own_white) -> Picture:
    """Decode to BGR.

    Args:
        data: The file's bytes.
        upright: Apply the EXIF orientation.
        long_side: Lets a JPEG be decoded at 1/2, 1/4 or 1/8 size, several times faster, while it stays this large.
        white: Gives the white level of 16-bit samples.
    """
    header = probe(data)
    if header.format in ("HEIF", "AVIF", "GIF"):
        with _as_frame_error(f"The {header.format} data is damaged or cut short."):
            return _from_pillow(_open(io.BytesIO(data)), upright=upright)
    flags, factor = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, 1
    if long_side and header.format == "JPEG" and not upright:
        factor = next((n for n in _REDUCED if max(header.stored_wh) >= n * long_side), 1)
        flags = _REDUCED.get(factor, flags)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION))
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(f"The {header.format} data is damaged or cut short.")
    image = to_8_bits(pixels, white)
    return Picture.of(image) if factor == 1 else Picture(image, header.stored_wh)


def _tiff_page(path: Path, page: int, size_wh: tuple[int, int], white: Whiteness) -> Picture:
    check_size(*size_wh)
    with _as_frame_error(f"Page {page + 1} of the TIFF file is damaged or cut short."):
        _, (pixels,) = cv2.imreadmulti(str(path), page, 1, flags=cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return Picture.of(to_8_bits(pixels, white))


def _decoded(picture: Picture, _white: Whiteness) -> Picture:
    return picture


def pages(path: Path) -> Iterator[Callable[[Whiteness], Picture]]:
    """A way to decode each picture of a multi-page TIFF, an animation or a HEIC burst. Any other file gives none.

    Previews are no pages, nor are the other views that cameras add to a JPEG or a stereo HEIC.
    Damage raises `FrameError`.
    """
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            if file.read(2) == b"\xff\xd8":
                return
            file.seek(0)
            opened = _open(file)
            is_stereo = any(group["type"] == "ster" for group in opened.info.get("entity_groups", ()))
            if is_stereo or not getattr(opened, "is_animated", False):
                return
        except Exception:  # decoding the file will say what is wrong with it
            return
        with _as_frame_error(f"The rest of the {opened.format} file is damaged or cut short."):
            for number, page in enumerate(ImageSequence.Iterator(opened)):
                if number == MAX_PAGES:
                    raise FrameError(f"The file has more than the limit of {MAX_PAGES:,} pictures.")
                if opened.format != "TIFF":  # each picture of an animation builds on the last
                    yield functools.partial(_decoded, _from_pillow(page))
                elif not opened.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
                    yield functools.partial(_tiff_page, path, number, page.size)


def encode_jpeg(image: Image, quality: int = 90) -> bytes:
    """A BGR image as the bytes of a JPEG file."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
