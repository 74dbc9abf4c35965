import cv2
import numpy as np
import pytest
import torch

from uw_perception import Detections
from uw_perception.datasets.label import Label
from uw_perception.imaging.water import submerge, submerge_image
from uw_perception.training.augment.parameters import draw_parameters
from uw_perception.training.augment.transforms import augment
from uw_perception.training.data.samples import Sample
from uw_perception.training.recipe import make_recipe

CANVAS = (160, 224)
PLAIN = {"saturation": 0, "gain": 0, "tint": 0, "water": 0}


def sample(xyxy, class_ids, size_wh):
    return Sample("", 0, Label("", Detections.of(xyxy, class_ids, "abc"), size_wh), size_wh, size_wh, 0)


def tiles_with_one_box(rng, count):
    """Black pictures of any size, each with a box that is pure red, green or blue by its class."""
    pixels, samples = np.zeros((count, 200, 200, 3), np.uint8), []
    for tile in pixels:
        size, class_id = rng.integers(100, 200, 2), rng.integers(3)
        x1, y1, x2, y2 = (rng.uniform([0.1, 0.1, 0.6, 0.6], [0.4, 0.4, 0.9, 0.9]) * np.tile(size, 2)).astype(int)
        tile[size[1] :] = tile[:, size[0] :] = 255  # beyond the picture, which must never show
        tile[y1:y2, x1:x2, 2 - class_id] = 255
        samples.append(sample([[x1, y1, x2, y2]], [class_id], tuple(size.tolist())))
    return torch.from_numpy(pixels), samples


def augmented(seed, mosaic, **settings):
    rng = np.random.default_rng(seed)
    pixels, samples = tiles_with_one_box(rng, 16)
    plan = draw_parameters(samples, make_recipe(settings), rng, image_size=224, canvas_hw=CANVAS, mosaic=mosaic)
    return (
        augment(pixels, [torch.from_numpy(part) for part in plan], CANVAS).numpy(),
        plan.labels[plan.labels[:, 4] > 0],
        plan,
    )


@pytest.mark.parametrize("colour", [PLAIN, {"water": 1, "saturation": 0.3}])
@pytest.mark.parametrize("mosaic", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_boxes_follow_the_pixels(seed, mosaic, colour):
    geometry = {"aspect": (0.52, 1.3), "flip_vertical": 0.5, "scale": (0.4, 1.5)}
    images, labels, _ = augmented(seed, mosaic, **geometry, **colour)
    assert len(labels)
    for number, class_id, *xyxy in labels:
        channel = images[int(number), int(class_id)]
        x1, y1, x2, y2 = np.round(xyxy).astype(int)
        level = channel[(y1 + y2) // 2, (x1 + x2) // 2]
        left, top = max(0, x1 - 3), max(0, y1 - 3)
        window = channel[top : y2 + 3, left : x2 + 3]
        if min(x2 - x1, y2 - y1) > 8 and window.min() < level:
            x, y, width, height = cv2.boundingRect((window > (level + window.min()) / 2).astype(np.uint8))
            np.testing.assert_allclose(
                [left + x, top + y, left + x + width, top + y + height], xyxy, atol=1.1 if colour is PLAIN else 2
            )
    if colour is PLAIN:
        assert images.min(1).max() < 0.45  # no white
        for number, image in enumerate(images):  # and no painted box is left without a label, save for slivers
            for class_id, channel in enumerate(image):
                for x1, y1, x2, y2 in labels[(labels[:, 0] == number) & (labels[:, 1] == class_id), 2:]:
                    channel[max(0, int(y1) - 1) : int(y2) + 2, max(0, int(x1) - 1) : int(x2) + 2] = 0
                for x, y, width, height, _ in cv2.connectedComponentsWithStats((channel > 0.6).astype(np.uint8))[2][1:]:
                    assert 0 in (x, y) or x + width == CANVAS[1] or y + height == CANVAS[0]


def test_mixup_blends_pixels_and_keeps_both_sets_of_labels():
    alone, own_labels, _ = augmented(0, True, **PLAIN)
    mixed, labels, plan = augmented(0, True, mixup=0.25, **PLAIN)
    np.testing.assert_allclose(mixed[3], alone[3] + plan.mixing[0] * (alone[0] - alone[3]), atol=1e-6)
    assert 0.3 < plan.mixing[0] < 0.7
    assert sorted(labels[labels[:, 0] == 3, 1:].tolist()) == sorted(
        own_labels[np.isin(own_labels[:, 0], (0, 3)), 1:].tolist()
    )
    np.testing.assert_array_equal(augmented(0, False, mixup=0.25, **PLAIN)[0], augmented(0, False, **PLAIN)[0])


def test_a_crowded_image_keeps_every_label():
    corners = np.random.default_rng(0).uniform(0, 90, (2000, 2))
    crowd = sample(np.hstack([corners, corners + 9]), [0] * 2000, (100, 100))
    recipe = make_recipe({"scale": (0.4, 0.4), "aspect": (1, 1), "translate": 0})
    plan = draw_parameters(
        [crowd] * 8, recipe, np.random.default_rng(0), image_size=128, canvas_hw=(256, 256), mosaic=True
    )
    assert (plan.labels[:, 4] > 0).sum() == 8 * 2000


def test_painting_never_waits_for_the_host():
    *_, plan = augmented(0, True, mixup=0.25)
    pixels = torch.empty(16, 200, 200, 3, dtype=torch.uint8, device="meta")
    assert augment(pixels, [torch.from_numpy(part).to("meta") for part in plan], CANVAS).shape == (4, 3, *CANVAS)


def test_water_is_the_same_for_the_trainer_and_the_evaluator():
    rng = np.random.default_rng(0)
    shapes = {"absorption": 3, "scattering": 1, "veil": 3, "sigma": 1}
    images, water = rng.random((2, 3, 30, 40)), {name: rng.random((2, size, 1, 1)) * 2 for name, size in shapes.items()}
    on_device = submerge(torch.tensor(images), **{name: torch.tensor(values) for name, values in water.items()})
    np.testing.assert_allclose(on_device, submerge(images, **water))


def test_water_takes_red_first_hides_contrast_and_blurs_by_sigma():
    blue, green, red = submerge_image(np.full((9, 9, 3), 200, np.uint8), metres=3)[4, 4].tolist()
    assert red < blue < green < 200
    noise = np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8)
    assert submerge_image(noise, scattering=1)[..., 1].std() == pytest.approx(noise[..., 1].std() / np.e, rel=0.01)
    dot = np.zeros((1, 3, 41, 41))
    dot[..., 20, 20] = 1
    for sigma in (0.5, 1.5, 3):
        spread = submerge(dot, absorption=0, scattering=0, veil=0, sigma=np.full((1, 1, 1, 1), sigma))[0, 0]
        assert (spread.sum(0) * (np.arange(41) - 20) ** 2).sum() == pytest.approx(sigma**2)
