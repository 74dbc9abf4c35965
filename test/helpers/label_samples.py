"""One box on one picture in several label formats, and what is read back from them."""

import json

import cv2
import numpy as np

from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.sources.any_source import open_source

IMAGE = np.zeros((100, 200, 3), np.uint8)
ROW = "1 0.25 0.5 0.3 0.4\n"
BOX = [([20.0, 30.0, 80.0, 70.0], "étoile")]
NAMES = "urchin\nétoile\n"
YAML = "names: [urchin, étoile]\n"
VOC = (
    "<annotation><size><width>{}</width><height>{}</height></size><object><name> étoile </name>"
    "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object></annotation>"
)


def coco(name="a.jpg", **annotation):
    box = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [20, 30, 60, 40]} | annotation
    content = {
        "images": [{"id": 7, "file_name": name, "width": 200, "height": 100}],
        "categories": [{"id": 3, "name": "étoile"}],
        "annotations": [box],
    }
    return json.dumps(content, ensure_ascii=False)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = cv2.imencode(".jpg", IMAGE)[1].tobytes() if content is IMAGE else content
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def read(path, labels=None, split=None, **options):
    """Each frame's boxes in pixels, or None where it is unlabelled, and the notes."""
    truth, result = open_ground_truth(open_source(path, split=split, preferred_split="valid"), labels, **options), []
    for frame, label in truth.frames():
        objects = label and label.fitted(frame.load(None).size_wh, truth.source.note).objects
        result.append(label and [(np.round(xyxy, 2).tolist(), name) for xyxy, _, name in objects])
    return result, " ".join(truth.source.notes)


def boxes(*arguments, **options):
    return read(*arguments, **options)[0]
