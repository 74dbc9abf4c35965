"""Paint an augmented batch on the device. Mosaic, scale, aspect and flips are a single `grid_sample`."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uw_perception.imaging.water import submerge
from uw_perception.inference.letterbox import PAD_VALUE
from uw_perception.training.augment.parameters import TILES


def _sample(pixels: Tensor, centres: Tensor, tiles: Tensor, canvas_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """(B, 3, H, W) RGB from 0 to 1, and (B, 1, H, W) whether a tile covers each pixel."""
    tile_height, tile_width = pixels.shape[1:3]
    y, x = (torch.arange(side, device=pixels.device) + 0.5 for side in canvas_hw)
    x, y = x.view(1, 1, -1), y.view(1, -1, 1)
    right, lower = x > centres[:, 0, None, None], y > centres[:, 1, None, None]

    def by_quadrant(values: Tensor) -> Tensor:
        top_left, top_right, bottom_left, bottom_right = values.unbind(1)
        return torch.where(
            lower, torch.where(right, bottom_right, bottom_left), torch.where(right, top_right, top_left)
        )

    positions, inside = [], []
    for axis, coordinate in enumerate((x, y)):
        gain, offset, size = tiles[..., axis, None, None].unbind(2)
        position = coordinate[:, None] * gain + offset
        within = position.clamp(min=0.5).minimum(size - 0.5)  # so that no tile bleeds into its neighbour
        inside.append(by_quadrant((position - within).abs() <= 0.5))
        positions.append(by_quadrant(within))
    stack_row = positions[1] + (right + 2 * lower) * tile_height
    grid = torch.stack([positions[0] * (2 / tile_width) - 1, stack_row * (2 / (TILES * tile_height)) - 1], -1)
    stacks = pixels.view(-1, TILES * tile_height, tile_width, 3).permute(0, 3, 1, 2).float()
    return nn.functional.grid_sample(stacks, grid, align_corners=False).flip(1) / 255, (inside[0] & inside[1])[:, None]


def _add_sprites(images: Tensor, placements: Tensor, sprites: Tensor) -> Tensor:
    """Lay sprites over the images, each tinted and faded by the image's mean colour, as things are by distance."""
    y, x = (torch.arange(side, device=images.device) + 0.5 for side in images.shape[2:])
    veil = images.mean((2, 3), keepdim=True)
    cast = veil / veil.amax(1, keepdim=True).clamp(min=1e-3)
    for layer in placements:
        matrix = layer[:, 2:].view(-1, 1, 1, 2, 3)
        grid = matrix[..., 0] * x.view(-1, 1) + (matrix[..., 1] * y.view(-1, 1, 1) + matrix[..., 2])
        chosen, haze = sprites[layer[:, 0].long()] / 255, layer[:, 1].view(-1, 1, 1, 1)
        chosen[:, :3].mul_(cast ** (2 * haze)).lerp_(veil * chosen[:, 3:], haze)
        colour, opacity = nn.functional.grid_sample(chosen, grid, align_corners=False).split([3, 1], 1)
        images = colour.addcmul(images, 1 - opacity)
    return images


def known_classes(plan: Sequence[Tensor], points: Tensor) -> Tensor | None:
    """(B, classes, N) whether each class is labelled in the tile under each of (N, 2) points, or None if all are."""
    centres, known = plan[0], plan[-2]
    if not known.numel():
        return None
    right, lower = (points[:, axis] > centres[:, axis, None] for axis in (0, 1))
    return known.transpose(1, 2).gather(2, (right + 2 * lower)[:, None].expand(-1, known.shape[2], -1))


def augment(
    pixels: Tensor, plan: Sequence[Tensor], canvas_hw: tuple[int, int], sprites: Tensor | None = None
) -> Tensor:
    """Make a batch of training images.

    (4B, height, width, 3) BGR tiles and `AugmentationParameters` as tensors give (B, 3, H, W) RGB from 0 to 1.
    `sprites` are those of `draw_sprites`, for a recipe with clutter.
    """
    centres, tiles, colour, water, mixing, hue, placements, *_ = plan
    images, covered = _sample(pixels, centres, tiles, canvas_hw)
    if sprites is not None and (cluttered := placements.shape[1]):
        images[-cluttered:] = _add_sprites(images[-cluttered:], placements, sprites)
    if len(hue):
        images[-len(hue) :] = (hue[..., None, None] * images[-len(hue) :, None]).sum(2)
    saturation, gains = colour[..., None, None].split([1, 3], 1)
    images = (images.mean(1, keepdim=True).lerp(images, saturation) * gains).clamp_(0, 1)
    if len(water):
        absorption, veil, scattering, sigma = water[..., None, None].split([3, 3, 1, 1], 1)
        images[: len(water)] = submerge(
            images[: len(water)], absorption=absorption, scattering=scattering, veil=veil, sigma=sigma
        )
    images = torch.where(covered, images, PAD_VALUE / 255)
    if len(mixing):
        images[-len(mixing) :].lerp_(images[: len(mixing)], mixing.view(-1, 1, 1, 1))
    return images.contiguous(memory_format=torch.channels_last)
