"""Picture files as cameras and phones save them."""

import random

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.sources.any_source import open_source
from uw_perception.sources.source import usable_frames
from uw_perception.sources.stills import Stills

CORNERS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (120, 120, 120)]], np.uint8)
RGB = CORNERS.repeat(96, 0).repeat(160, 1)
GREYS = [Image.new("RGB", (64, 48), (grey,) * 3) for grey in (30, 120, 210)]


def save(path, kind, **options):
    if kind == "HEIF":
        pillow_heif.from_pillow(Image.fromarray(RGB)).save(path, **options)
    else:
        Image.fromarray(RGB).save(path, kind, **options)
    return path


def read(path):
    source = open_source(path)
    frames = usable_frames(source, lambda frame: frame.load(None).pixels[..., ::-1])
    return {frame.name: pixels for frame, pixels in frames}, source


def assert_shows(path, expected=RGB):
    pictures, source = read(path)
    (pixels,) = pictures.values()
    assert isinstance(source, Stills) and not source.notes and pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.HEIC", "HEIF"), ("a.hif", "HEIF"), ("a.avif", "AVIF"), ("a.jfif", "JPEG"), ("a.jpe", "JPEG"),
        ("a.gif", "GIF"), ("a.jp2", "JPEG2000"), ("a.pnm", "PPM"), ("a.tif", "TIFF"), ("a.webp", "WEBP"),
        ("a.jpg", "HEIF"), ("a.jpg", "AVIF"), ("a.heic", "JPEG"), ("a.png", "WEBP"),
    ],
)  # fmt: skip
def test_formats_are_told_by_their_content(tmp_path, name, kind):
    assert_shows(save(tmp_path / name, kind))
    assert_shows(tmp_path)


@pytest.mark.parametrize("name", ["IMG_0001", "a.dat", "a.mp4"])
@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "JPEG", "PNG"])
def test_a_still_never_goes_to_the_video_reader(tmp_path, name, kind):
    assert_shows(save(tmp_path / name, kind))


def test_motion_jpeg_and_an_animated_gif_are_videos(tmp_path):
    (tmp_path / "a.bin").write_bytes(save(tmp_path / "a.jpg", "JPEG").read_bytes() * 3)
    GREYS[0].save(tmp_path / "a.gif", save_all=True, append_images=GREYS[1:], duration=500)
    assert len(read(tmp_path / "a.bin")[0]) == 3
    assert [frame.stamp_ns for frame in open_source(tmp_path / "a.gif")] == [0, 5 * 10**8, 10**9]


def test_a_tiled_heic_is_read_whole(tmp_path):
    path = save(tmp_path / "a.heic", "HEIF", tile_size=128)
    assert b"grid" in path.read_bytes()
    assert_shows(path)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "JPEG", "TIFF", "WEBP", "PNG"])
def test_pictures_are_turned_upright_once(tmp_path, kind, orientation, turns):
    exif = Image.Exif()
    exif[0x112] = orientation
    assert_shows(save(tmp_path / "a.jpg", kind, exif=exif.tobytes()), np.rot90(RGB, turns))


def test_a_heic_of_10_bits(tmp_path):
    pillow_heif.from_bytes("RGB;16", RGB.shape[1::-1], (RGB * np.uint16(257)).tobytes()).save(tmp_path / "a.heic")
    assert pillow_heif.open_heif(tmp_path / "a.heic").info["bit_depth"] == 10
    assert_shows(tmp_path)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".heic"])
def test_each_picture_in_a_file_is_a_frame(tmp_path, suffix):
    if suffix == ".heic":
        burst = pillow_heif.HeifFile()
        for image in GREYS:
            burst.add_from_pillow(image)
        burst.save(tmp_path / "a.heic")
    else:
        GREYS[0].save(tmp_path / f"a{suffix}", save_all=True, append_images=GREYS[1:])
    GREYS[0].save(tmp_path / "b.jpg")
    pictures, source = read(tmp_path)
    assert list(pictures) == [f"a{suffix}", f"a_page2{suffix}", f"a_page3{suffix}", "b.jpg"] and source.count == 4
    assert [pixels.mean() for pixels in pictures.values()] == pytest.approx([30, 120, 210, 30], abs=2)
    assert [frame.name for frame in source.fetch([2, 3])] == list(pictures)[2:]


def test_pages_of_16_bits_are_scaled_like_single_files(tmp_path):
    pages = [np.full((8, 8, 3), value, np.uint16) for value in (65535, 32896)]
    cv2.imwritemulti(str(tmp_path / "a.tif"), pages)
    assert [pixels.mean() for pixels in read(tmp_path)[0].values()] == [255, 128]


def test_previews_are_no_frames(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        Image.fromarray(RGB).save(file, "TIFF")
        file.newFrame()
        GREYS[0].save(file, "TIFF", tiffinfo={254: 1})
    assert_shows(tmp_path / "a.tif")
    assert_shows(save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=GREYS[:1]))


def test_an_animation_that_is_cut_short_says_so(tmp_path):
    path = save(tmp_path / "a.png", "PNG", save_all=True, append_images=[Image.fromarray(255 - RGB)])
    path.write_bytes(path.read_bytes()[:-200])
    pictures, source = read(path)
    assert list(pictures) == ["a.png"] and "a_page2.png was skipped" in source.notes[0]


@pytest.mark.parametrize(
    ("name", "tags"), [("a.NEF", {}), ("a.tif", {50706: b"\1\4\0\0"}), ("a.dat", {254: 1, 330: 8})]
)
def test_camera_raw_never_passes_as_its_preview(tmp_path, name, tags):
    with pytest.raises(SourceError, match=r"is camera RAW, which is not read\. Develop it"):
        open_source(save(tmp_path / name, "TIFF", tiffinfo=tags))
    with pytest.raises(SourceError, match="camera RAW"):
        read(tmp_path if name != "a.dat" else tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "GIF", "TIFF"])
def test_damage_gives_a_picture_or_a_frame_error(tmp_path, kind):
    path, generator = save(tmp_path / "a.jpg", kind), random.Random(0)
    sound, refused = path.read_bytes(), 0
    for _ in range(40):
        data = bytearray(sound[: generator.choice([len(sound), generator.randrange(300, len(sound))])])
        data[generator.randrange(300)] ^= 1 << generator.randrange(8)
        path.write_bytes(data)
        for frame in open_source(tmp_path):
            try:
                assert frame.load(None).pixels.shape[2] == 3
            except FrameError:
                refused += 1
    assert refused
