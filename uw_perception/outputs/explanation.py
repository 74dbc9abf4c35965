"""A picture's detections beside the Grad-CAM maps behind them."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from uw_perception.core.detections import class_key
from uw_perception.core.drawing import write_text
from uw_perception.core.frames import Image, Picture
from uw_perception.imaging.annotation import annotate, resized
from uw_perception.inference.detector import Detector
from uw_perception.inference.tiles.grid import boxes_in, crop, window_around
from uw_perception.networks.gradcam import default_layers, grad_cam
from uw_perception.networks.members import load_members
from uw_perception.pipeline.processor import FrameProcessor

log = logging.getLogger(__name__)


def explain(
    detector: Detector,
    picture: Picture,
    class_name: str | None,
    layers: Sequence[str] | None,
    *,
    pooled: bool,
    merge: bool,
) -> tuple[str, Image]:
    """The class explained, by default that of the best box, and its panels. The detector's thresholds change.

    Of a picture that gets tiles, the panels show the one around the best box.
    """
    confidence = detector.thresholds.confidence
    detector.set_thresholds(confidence=min(confidence, 1e-4), classes=(class_name,) if class_name else ())
    processor = FrameProcessor(detector, merge=merge, tracking=False)
    found = processor.process(picture, 0)
    for note in processor.tile_notes:
        log.info("%s", note)
    if processor.tile and len(found):
        window = window_around(found.xyxy[0].reshape(2, 2).mean(0).tolist(), picture.size_wh, processor.tile)
        picture = crop(picture, window)
        found = boxes_in(found, window)
    name = class_name or (found.labels[0] if len(found) else found.names[0])
    class_id = [class_key(known) for known in found.names].index(class_key(name))
    network = next(member.network for member in load_members(detector.model) if found.names[class_id] in member.gives)
    box, output = detector.letterbox(picture.size_wh), network.class_names.index(found.names[class_id])
    layers = layers or default_layers(network)
    plain = resized(picture.pixels, detector.image_size, enlarge=True)
    shown = found[(found.class_ids == class_id) & (found.scores > confidence)]
    if not len(shown):
        log.warning("No %s scores above %s here, so the maps explain the best guess at one.", name, confidence)
    panels = {found.names[class_id]: annotate(picture, shown, detector.image_size, enlarge=True)}
    heats = grad_cam(network, box.canvas(picture.pixels), output, layers, confidence, pooled=pooled)
    for layer, heat in zip(layers, heats, strict=True):
        inside = heat[box.top : box.top + box.scaled_wh[1], box.left : box.left + box.scaled_wh[0]]
        colours = cv2.applyColorMap(
            cv2.convertScaleAbs(cv2.resize(inside, plain.shape[1::-1]), alpha=255), cv2.COLORMAP_TURBO
        )
        panels[f"layer {layer}"] = np.asarray(cv2.addWeighted(plain, 0.5, colours, 0.5, 0), np.uint8)
    for title, panel in panels.items():
        write_text(panel, title, 0, len(panel), (255, 255, 255), below=True)
    return found.names[class_id], np.hstack(list(panels.values()))
