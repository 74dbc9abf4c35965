import base64
import re
import subprocess
import sys

import numpy as np
import pytest
import uharfbuzz as hb

from uw_perception import Detections
from uw_perception.core.drawing import write_text
from uw_perception.core.lettering import legible, text_mask, with_fonts

NAMES = [
    "海胆", "海参", "ナマコ", "ヒトデ", "성게", "해삼", "ёж", "еж", "αχινός", "étoile", "ètoile", "cá ngừ",
    "سمكة", "قنفذ", "קיפוד", "כוכב", "ปลา", "ปู", "मछली", "केकड़ा", "ইলিশ", "மீன்", "🐟",
]  # fmt: skip
UNASSIGNED = ["\u0378", "\u0379"]  # no font has them
YELLOW = (0, 215, 255)


def written(text, left=5, y=30, size=(40, 200), **options):
    image = np.full((*size, 3), 90, np.uint8)
    write_text(image, text, left, y, YELLOW, **options)
    return image


def ink(text):
    mask = text_mask(text, 32)
    rows, columns = mask.nonzero()
    return mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def starts_with(text, first):
    """Whether `first` is what stands at the left end."""
    part = ink(first)
    whole = text_mask(text, 32)
    whole = whole[:, whole.any(0).argmax() :][:, : part.shape[1]]
    return np.array_equal(whole[whole.any(1).argmax() :][: len(part)], part)


def test_every_name_is_drawn_and_differs_from_the_others():
    images = [written(name) for name in NAMES + UNASSIGNED]
    assert len({image.tobytes() for image in images}) == len(images)
    assert all((image[..., 2] < 80).sum() > 5 and (image == YELLOW).all(2).any() for image in images)


def test_the_packaged_fonts_have_the_letters_and_others_are_spelled_as_codes():
    assert [legible(name) for name in NAMES] == NAMES
    assert legible("a\u0378\ud800") == "a[0378][D800]"


def test_letters_have_their_shapes():
    one, ten = ink("一"), ink("十") > 128
    assert one.shape[1] > 6 * len(one)
    assert ten.mean(0).max() > 0.9
    assert ten.mean(1).max() > 0.9 and ten.mean() < 0.25


def test_a_combining_accent_is_the_accented_letter():
    assert np.array_equal(written("e\u0301toile"), written("étoile"))


def test_arabic_letters_join():
    assert ink("سمك").any(0).all()
    assert not ink("س\u200cم\u200cك").any(0).all()


@pytest.mark.parametrize(
    ("text", "leftmost"),
    [("דג", "ג"), ("דג ים", "ם"), ("דג 0.87", "ג"), ("דג 12 ים", "ם"), ("דג (ים)", "("), ("F דג", "F")],
)
def test_hebrew_runs_from_right_to_left(text, leftmost):
    assert starts_with(text, leftmost)


def test_a_devanagari_vowel_moves_before_its_consonant():
    assert starts_with("क ि", "क") and not starts_with("कि", "क")


def test_labels_stay_inside_any_picture():
    random, area = np.random.default_rng(0), (written("海胆") != 90).any(2).sum()
    for case in range(200):
        left, y, height, width = map(int, [*random.integers(0, 60, 2), *random.integers(1, 90, 2)])
        image = written("海胆", left, y, (height, width), below=bool(case % 2))
        if height > max(y, 20) and width > left + 32:
            assert (image != 90).any(2).sum() == area


@pytest.mark.parametrize("name", ["scallop", "海胆"])
def test_a_box_hides_no_more_of_a_24_megapixel_still_than_of_a_1080p_frame(name):
    box = Detections.of([[500, 500, 560, 560]], [0], [name], [0.8])
    frame, still = (box.draw(np.zeros((*size, 3), np.uint8)) for size in ((1080, 1920), (4000, 6000)))
    assert np.count_nonzero(still) == np.count_nonzero(frame) > 0


def test_an_svg_carries_the_letters_that_it_needs():
    plain = "<svg><style></style><text>étoile −1</text></svg>"
    assert with_fonts(plain) == plain
    (data,) = re.findall(r"base64,([^)]+)", with_fonts(plain.replace("étoile", "海胆")))
    assert set(hb.Face(base64.b64decode(data)).unicodes) >= set(map(ord, "海胆"))
    assert len(data) < 20_000


def test_ascii_needs_no_fonts():
    program = (
        "import sys, numpy; from uw_perception.core.drawing import write_text\n"
        "write_text(numpy.zeros((9, 9, 3), 'uint8'), 'fish', 0, 0, (1, 2, 3)); sys.exit('uharfbuzz' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
