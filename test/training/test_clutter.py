import numpy as np
import pytest
import torch
from test_augmentation import CANVAS, PLAIN, tiles_with_one_box

from uw_perception.training.augment import clutter
from uw_perception.training.augment.parameters import MAX_HIDDEN, draw_parameters
from uw_perception.training.augment.transforms import augment
from uw_perception.training.recipe import make_recipe


def painted(seed, sprites=None, **settings):
    rng = np.random.default_rng(seed)
    pixels, samples = tiles_with_one_box(rng, 32)
    plan = draw_parameters(samples, make_recipe(PLAIN | settings), rng, image_size=224, canvas_hw=CANVAS, mosaic=True)
    images = augment(pixels, [torch.from_numpy(part) for part in plan], CANVAS, sprites)
    return images.numpy(), plan.labels[plan.labels[:, 4] > 0], plan


@pytest.mark.parametrize("seed", range(8))
def test_no_solid_sprite_hides_an_animal_or_moves_a_label(seed):
    squares = torch.zeros(clutter.COUNT, 4, 64, 64, dtype=torch.uint8)
    squares[: clutter.FIRST_SPARSE] = 255
    clean, labels, _ = painted(seed)
    images, same_labels, plan = painted(seed, squares, clutter=0.5)
    np.testing.assert_array_equal(labels, same_labels)
    np.testing.assert_array_equal(images[:4], clean[:4])
    assert abs(images - clean).max() > 0.2
    for layer in plan.sprites:
        y, x = np.indices(CANVAS) + 0.5
        for number, (_, _, *matrix) in enumerate(layer, 4):
            covered = (abs(np.reshape(matrix, (2, 3)) @ np.stack([x, y, x * 0 + 1], 1)) < 1).all(1)
            for x1, y1, x2, y2 in labels[labels[:, 0] == number, 2:].round().astype(int):
                if min(x2 - x1, y2 - y1) > 10 and layer[number - 4, 0] < clutter.FIRST_SPARSE:
                    assert covered[y1:y2, x1:x2].mean() < MAX_HIDDEN + 0.05


def test_a_sprite_lands_where_its_matrix_says():
    squares = torch.zeros(clutter.COUNT, 4, 64, 64, dtype=torch.uint8)
    squares[:, 3] = 255
    grey = torch.full((4, 200, 200, 3), 200, dtype=torch.uint8)
    _, _, plan = painted(0, clutter=1)
    one = [torch.from_numpy(part[:1]) for part in plan]
    one[6] = torch.tensor([[[0, 0, 1 / 20, 0, -100 / 20, 0, 1 / 20, -50 / 20]]])
    rows, columns = np.nonzero(augment(grey, one, CANVAS, squares)[0, 0].numpy() < 0.1)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (80, 30, 119, 69)


def test_every_sprite_shows_something_and_they_all_differ():
    sprites = clutter.draw_sprites()
    assert sprites[:, 3].any((1, 2)).all() and (sprites[:, :3] <= sprites[:, 3:]).all()
    assert len({sprite.tobytes() for sprite in sprites}) > 0.95 * clutter.COUNT  # black water repeats


def test_a_turned_hue_keeps_grey_and_brightness_and_some_pictures_lose_their_colour():
    matrices = np.concatenate([painted(seed, hue=1)[2].hue for seed in range(8)])
    np.testing.assert_allclose(matrices.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(matrices.sum(2), 1, atol=1e-6)
    assert set(np.linalg.det(matrices).round(4).tolist()) == {0, 1}
    clean, turned = painted(1)[0], painted(1, hue=0.5)[0]
    np.testing.assert_array_equal(turned[:4], clean[:4])
    assert (abs(turned[4:] - clean[4:]).max((1, 2, 3)) > 0.02).all()
