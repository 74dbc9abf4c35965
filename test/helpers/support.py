"""Small things that many tests use."""

import csv
import subprocess
import sys
import time
from types import SimpleNamespace

import av
import cv2
import numpy as np

from uw_perception.core.detections import box_iou
from uw_perception.core.frames import Frame

MODELS = ("yolov8n", "dsw-yolov8n", "yolov8-mu")
CLASSES = ("holothurian", "echinus", "scallop", "starfish")


def command(*words, status=0, **options):
    """Run `uw-perception` as a user would, and return all that it printed."""
    done = subprocess.run(
        [sys.executable, "-m", "uw_perception", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=280,
        **options,
    )
    output = done.stdout + done.stderr
    assert done.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def matched_share(expected, actual, *, above=0.4, iou=0.8):
    """Of the confident boxes in each of `expected`, the share that `actual` has too, in the same class."""
    hits = []
    for wanted, found in zip(expected, actual, strict=True):
        wanted = wanted[wanted.scores > above]
        same = np.array(wanted.labels, str)[:, None] == np.array(found.labels, str)
        hits += (box_iou(wanted.xyxy, found.xyxy) * same > iou).any(1).tolist()
    assert hits
    return np.mean(hits)


def raw_image(pixels, encoding, *, padding=0, big_endian=False, **overrides):
    """The fields of a sensor_msgs/Image."""
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">" if big_endian else "<")).reshape(height, -1)
    rows = np.pad(rows.view(np.uint8), [(0, 0), (0, padding)], constant_values=0xAB)
    fields = {
        "height": height,
        "width": width,
        "encoding": encoding,
        "is_bigendian": int(big_endian),
        "step": rows.shape[1],
    }
    return SimpleNamespace(**fields | {"data": rows.tobytes()} | overrides)


def write_frames(folder, dive, count, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        cv2.imwrite(str(folder / f"shot{index}{suffix}"), dive.image(index))
    return folder


def write_yolo(folder, dive, indices, names=CLASSES):
    """Synthetic frames with their exact labels, in YOLO's layout."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index in indices:
        image, truth = dive.image(index), dive.truth(index)
        cv2.imwrite(str(folder / f"images/shot{index:03d}.jpg"), image)
        corners = truth.xyxy / (image.shape[1::-1] * 2)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        rows = [
            " ".join(map(str, [names.index(label), *box]))
            for label, box in zip(truth.labels, boxes.tolist(), strict=True)
        ]
        (folder / f"labels/shot{index:03d}.txt").write_text("\n".join(rows))
    (folder / "classes.txt").write_text("\n".join(names))
    return folder


def picture(index):
    return np.random.default_rng(index).integers(0, 256, (200, 200, 3), np.uint8)


def write_video(path, milliseconds):
    from fractions import Fraction

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", options={"preset": "ultrafast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.time_base = 200, 200, Fraction(1, 1000)
        for index, tick in enumerate(milliseconds):
            frame = av.VideoFrame.from_ndarray(picture(index), "bgr24")
            frame.pts, frame.time_base = tick, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def frame(index):
    return Frame(index, index * 10**8, str(index), None, index * 10**8)
