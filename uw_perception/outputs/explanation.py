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
    """The class explained, by default that of the best box, and its panels. The detector's thresholds change."""
    confidence = detector.thresholds.confidence
    detector.set_thresholds(confidence=min(confidence, 1e-4), classes=(class_name,) if class_name else ())
    found = FrameProcessor(detector, merge=merge, tracking=False).process(picture, 0)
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
