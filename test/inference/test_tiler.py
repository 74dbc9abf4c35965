"""Choosing tiles and joining their boxes, with a finder of white rectangles, whose right answers are known exactly."""

import cv2
import numpy as np
import pytest

from uw_perception.core.detections import Detections, box_iou
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import NANOSECONDS, Picture
from uw_perception.core.tile_setting import parse_tiles
from uw_perception.inference.tiles.grid import OVERLAP, tile_windows
from uw_perception.inference.tiles.tiler import Shot, Tiler, Tiling

INPUT = 320
PHOTOGRAPH, VIDEO = (3600, 2700), (2560, 1440)


class Rectangles:
    """Like a network, it is sure of what spans 12 pixels of its input, doubts at 5, and sees nothing smaller."""

    passes = 0

    def __call__(self, pictures):
        self.passes += len(pictures)
        return list(map(self.find, pictures))

    def find(self, picture):
        mask = np.ascontiguousarray(picture.pixels[::2, ::2, 0])
        boxes = np.reshape([cv2.boundingRect(one) for one in cv2.findContours(mask, 0, 2)[0]], (-1, 4))
        boxes = boxes * picture.size_wh[0] / mask.shape[1]
        sides = np.sqrt(boxes[:, 2:].prod(1)) * INPUT / max(picture.size_wh)
        xyxy = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        return Detections.of(xyxy, [0] * len(xyxy), ["animal"], np.where(sides >= 12, 0.9, 0.3))[sides >= 5]


def scene(size_wh, boxes):
    image = np.zeros((*size_wh[::-1], 1), np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = 255
    return Picture.of(image)


def lattice(size_wh, side, step):
    return [
        (x, y, x + side, y + side) for x in range(9, size_wh[0] - side, step) for y in range(9, size_wh[1] - side, step)
    ]


def detect(picture, setting="auto", tiler=None, time_ns=None, in_full=None):
    network = Rectangles()
    (whole,) = network([picture])
    result = (tiler or Tiler())(Tiling(setting, INPUT), network, Shot(picture, time_ns, in_full), whole)
    return result.detections, result.tile, network.passes


def assert_one_box_each(found, boxes):
    assert len(found) == len(boxes)
    assert (box_iou(np.float32(boxes), found.xyxy).max(1) > 0.8).all()


@pytest.mark.parametrize(("value", "parsed"), [(" Auto", "auto"), (False, "off"), (640, "640"), ("0640", "640")])
def test_the_setting_is_read_as_yaml_and_people_write_it(value, parsed):
    assert parse_tiles(value) == parsed


@pytest.mark.parametrize("value", [True, None, 0, -640, 127, 640.5, "", "on", "640x480", "9" * 5000])
def test_a_wrong_setting_is_refused_with_the_choices(value):
    with pytest.raises(ConfigError, match="auto, off, or a tile's side from 128"):
        parse_tiles(value)


@pytest.mark.parametrize("size_wh", [(641, 640), (4000, 3000), (9000, 200), (1, 700)])
def test_tiles_of_one_size_cover_the_picture_and_overlap(size_wh):
    windows = np.array(tile_windows(size_wh, 640))
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(size_wh, 640)).all()
    assert (*windows[:, :2].min(0), *windows[:, 2:].max(0)) == (0, 0, *size_wh)
    assert all((np.diff(np.unique(starts)) <= 640 * (1 - OVERLAP) + 1).all() for starts in windows.T[:2])


@pytest.mark.parametrize(("side", "step"), [(30, 71), (90, 131), (200, 263), (450, 530), (1100, 1150)])
def test_an_animal_has_one_whole_box_wherever_the_seams_cut_it(side, step):
    boxes = lattice(VIDEO, side, step)
    assert_one_box_each(detect(scene(VIDEO, boxes), "400")[0], boxes)


def test_a_long_animal_that_the_whole_view_misses_is_joined_from_its_pieces():
    boxes = [(1500, 100, 1540, 1300)]
    picture, network = scene(VIDEO, boxes), Rectangles()
    found = Tiler()(Tiling("400", INPUT), network, Shot(picture), network.find(scene(VIDEO, []))).detections
    assert_one_box_each(found, boxes)


def test_auto_fits_the_tiles_to_the_animals():
    tiles = []
    for side in (20, 40, 54):
        boxes = lattice(PHOTOGRAPH, side, 410)
        found, tile, _ = detect(scene(PHOTOGRAPH, boxes))
        assert_one_box_each(found, boxes)
        tiles.append(tile)
    assert tiles == [200, 320, 480]


def test_one_small_animal_beside_a_giant_is_found():
    boxes = [(100, 100, 1500, 1300), (3000, 2000, 3030, 2030)]
    assert_one_box_each(detect(scene(PHOTOGRAPH, boxes))[0], boxes)


@pytest.mark.parametrize("size_wh", [PHOTOGRAPH, VIDEO])
def test_each_still_of_a_mixed_folder_gets_what_it_needs(size_wh):
    tiler, small, large = Tiler(), lattice(size_wh, 36, 410), lattice(size_wh, 500, 700)
    tiles = [detect(scene(size_wh, boxes), tiler=tiler)[1] for boxes in ([], [], small, large, small, [])]
    assert tiles == [None, None, 256, None, 256, None]


def test_video_of_large_animals_costs_one_pass_a_frame_after_the_first():
    tiler, picture = Tiler(), scene(VIDEO, lattice(VIDEO, 400, 600))
    results = [detect(picture, tiler=tiler, time_ns=second * NANOSECONDS) for second in range(6)]
    assert [(tile, passes) for _, tile, passes in results[1:]] == [(None, 1)] * 5


def test_video_that_begins_empty_gets_tiles_within_two_seconds_of_its_animals():
    tiler, empty, small = Tiler(), scene(VIDEO, []), scene(VIDEO, lattice(VIDEO, 36, 300))
    frames = [empty, small, small, small]
    tiles = [detect(frame, tiler=tiler, time_ns=second * NANOSECONDS)[1] for second, frame in enumerate(frames)]
    assert tiles == [None, None, 256, 256]


def test_a_picture_that_was_decoded_small_is_decoded_again_for_its_tiles():
    boxes = lattice(VIDEO, 30, 300)
    full = scene(VIDEO, boxes)
    assert_one_box_each(detect(Picture(full.pixels[::8, ::8], VIDEO), in_full=lambda: full)[0], boxes)
