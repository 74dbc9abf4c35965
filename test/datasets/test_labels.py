import json

import cv2
import numpy as np
import PIL.Image
import pytest

from uw_perception.core.errors import SourceError
from uw_perception.datasets.discovery import find_labels, open_ground_truth
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.sources.any_source import open_source

IMAGE = np.zeros((100, 200, 3), np.uint8)
ROW = "1 0.25 0.5 0.3 0.4\n"
BOX = [([20.0, 30.0, 80.0, 70.0], "étoile")]
NAMES = "urchin\nétoile\n"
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


def boxes(path, labels=None, split=None, **options):
    """Each frame's boxes in pixels, or None where it is unlabelled."""
    truth, result = open_ground_truth(open_source(path, split=split, preferred_split="valid"), labels, **options), []
    for frame, label in truth.frames():
        objects = label and label.fitted(frame.load(None).size_wh, truth.source.note).objects
        result.append(label and [(np.round(xyxy, 2).tolist(), name) for xyxy, _, name in objects])
    return result


YAML = "names: [urchin, étoile]\n"
LAYOUTS = {
    "yolo beside images": {"a.jpg": IMAGE, "a.txt": ROW, "classes.txt": NAMES},
    "classes.txt among labels": {"images/Récif 1.JPG": IMAGE, "labels/Récif 1.txt": ROW, "labels/classes.txt": NAMES},
    "decomposed accents": {
        "e\u0301.jpg": IMAGE,
        "é.txt": ROW,
        "classes.txt": NAMES,
        "._é.txt": b"\0\5",
        "README.txt": "Hello",
    },
    "dots in names": {"a.1.jpg": IMAGE, "a.1.txt": ROW, "a.2.txt": "", "obj.names": NAMES},
    "polygon": {"a.jpg": IMAGE, "a.txt": "1 0.1 0.3 0.4 0.3 0.2 0.7", "classes.txt": NAMES},
    "foreign paths": {
        "valid/images/a.jpg": IMAGE,
        "valid/labels/a.txt": ROW,
        "train/images/a.jpg": IMAGE,
        "train/labels/a.txt": "",
        "data.yaml": "train: C:\\me\\set\\train\\images\nval: C:\\me\\set\\valid\\images\n"
        "test: /home/me/test/images\n" + YAML,
    },
    "roboflow": {
        "valid/images/a.jpg": IMAGE,
        "valid/labels/a.txt": ROW,
        "data.yaml": "val: ../valid/images\nnc: 2\n" + YAML,
    },
    "names as a map": {
        "images/val/a.jpg": IMAGE,
        "labels/val/a.txt": ROW,
        "images/train/b.jpg": IMAGE,
        "set.yml": "path: ../datasets/set\ntrain: images/train\nvalid: images/val\nnames:\n  1: étoile\n  0: no\n",
    },
    "image lists": {
        "images/a.jpg": IMAGE,
        "images/b.jpg": IMAGE,
        "labels/a.txt": ROW,
        "val.txt": "./images/a.jpg",
        "data.yaml": "val: val.txt\n" + YAML,
    },
    "voc": {
        "JPEGImages/a.jpg": IMAGE,
        "JPEGImages/b.jpg": IMAGE,
        "Annotations/a.xml": VOC.format(200, 100, 20, 30, 80, 70),
        "ImageSets/Main/val.txt": "a",
    },
    "voc with size 0": {"a.jpg": IMAGE, "a.xml": VOC.format(0, 0, 80.0, 70, 20, 30)},
    "voc for a larger copy": {"a.jpg": IMAGE, "a.xml": VOC.format(400, 200, 40, 60, 160, 140)},
    "coco": {
        "images/a.jpg": IMAGE,
        "annotations/instances_default.json": coco("dir\\a.jpg"),
        "out/detections.json": coco(score=1),
    },
    "coco splits": {
        "images/a.jpg": IMAGE,
        "images/b.jpg": IMAGE,
        "annotations/instances_val.json": coco(),
        "annotations/instances_train.json": coco("b.jpg"),
    },
}
SAVED_AS = {
    "clean": str.encode,
    "windows": lambda text: ("\n" + text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_box(tmp_path, layout, saved_as):
    files = {
        name: SAVED_AS[saved_as](content) if isinstance(content, str) else content
        for name, content in LAYOUTS[layout].items()
    }
    assert boxes(write(tmp_path, files)) == [BOX]


def test_a_download_script_never_runs(tmp_path):
    script = f"download: |\n  open({str(tmp_path / 'ran')!r}, 'w')\n"
    write(tmp_path, LAYOUTS["roboflow"] | {"data.yaml": "val: valid/images\ntrain: absent\n" + YAML + script})
    assert boxes(tmp_path / "data.yaml") == [BOX] and not (tmp_path / "ran").exists()


def test_exif_rotation(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x112] = 6
    PIL.Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg", exif=exif)
    assert boxes(write(tmp_path, {"a.txt": ROW, "classes.txt": NAMES})) == [BOX]
    assert next(iter(open_source(tmp_path))).encoded() is None  # a topic's readers would ignore the rotation


def test_unlabelled_is_not_empty_and_names_repeat_across_dives(tmp_path):
    images = {f"images/{dive}/1.jpg": IMAGE for dive in "abc"}
    write(tmp_path, images | {"labels/b/1.txt": ROW, "labels/c/1.txt": "", "classes.txt": NAMES})
    assert boxes(tmp_path) == [None, BOX, []]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": ROW + "\n1 50 50 60 40"}, r"a.txt, line 3: these look like pixels"),
        ({"a.txt": "2 0.5 0.5 0.1 0.1"}, r"a.txt, line 1: the class index 2"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1"}, "decimal mark"),
        ({"a.txt": "0 nan 0.5 0.1 0.1"}, "expected numbers"),
        ({"a.txt": "0 0.5 0.5 0.1 0.1 0.9"}, "not 6 values"),
        ({"a.txt": ROW * 10_001}, "limit"),
        ({"a.txt": ROW, "classes.txt": NAMES.encode("cp1252")}, "Save it as UTF-8"),
        ({"b.txt": ROW}, "No label fits"),
        ({"x/a.txt": ROW, "y/a.txt": ROW}, "several labels"),
        ({"a.xml": VOC.format(100, 200, 1, 1, 9, 9)}, "100×200 image, but the frame is 200×100"),
        ({"a.xml": VOC.format(200, 100, "", 1, 9, 9)}, "a.xml, object 1"),
        ({"c.json": coco(category_id=9)}, "annotation 1"),
        ({"c.json": coco()[:-9]}, "not valid JSON"),
        ({"c.json": coco(), "a.xml": VOC.format(0, 0, 1, 1, 9, 9)}, "both VOC and COCO"),
        ({"a.txt": ROW, "data.yaml": "nc: 3\n" + YAML}, "`nc` is 3"),
        ({}, "no YOLO, Pascal VOC or COCO labels"),
    ],
)
def test_faults_are_named(tmp_path, files, message):
    with pytest.raises(SourceError, match=message):
        boxes(write(tmp_path, {"a.jpg": IMAGE, "classes.txt": NAMES} | files))


START = 1_700_000_000 * 10**9


def bag_of_three(path, step=10**8):
    with bag_file(path) as add:
        for index in range(3):
            add("/cam/image", index, image_message(IMAGE, make_header(START + index * step, "")))
    return path


@pytest.mark.parametrize(
    ("name", "match"),
    [
        (f"{START + 10**8}", "auto"),
        ("1700000000.1", "auto"),
        (f"frame_000001_{START + 10**8}_jpg.rf.0a1b", "auto"),
        ("frame_000001", "index0"),
        ("out2", "index1"),
    ],
)
def test_labels_join_a_bag_by_stamp_or_number(tmp_path, name, match):
    labels = write(tmp_path / "labels", {f"{name}.txt": ROW, "classes.txt": NAMES})
    assert boxes(bag_of_three(tmp_path / "bag"), labels, match=match) == [None, BOX, None]


def test_what_is_ambiguous_is_never_guessed(tmp_path):
    bag, labels = (
        bag_of_three(tmp_path / "bag"),
        write(tmp_path / "labels", {"frame_000001.txt": ROW, "classes.txt": NAMES}),
    )
    with pytest.raises(SourceError, match="--match index0"):
        boxes(bag, labels)
    assert boxes(bag, write(labels, {"frame_000000.txt": ""})) == [[], BOX, None]
    with pytest.raises(SourceError, match="fits both"):
        boxes(
            bag_of_three(tmp_path / "frozen", step=0),
            write(tmp_path / "stamped", {f"{START}.txt": ROW, "classes.txt": NAMES}),
        )
    with pytest.raises(SourceError, match="no ground truth"):
        boxes(bag)


@pytest.mark.parametrize(
    ("folder", "split", "frames", "a_class"),
    [
        ("labels/yolo-aquarium", "all", 24, "fish"),
        ("labels/voc-ruie", None, 60, "urchin"),
        ("labels/voc-urpc-contest", None, 2, "echinus"),
        ("video/deepfish-clip", None, 184, "fish"),
    ],
)
def test_real_datasets(data, folder, split, frames, a_class):
    found = boxes(data / folder, split=split)
    assert len(found) == frames and None not in found
    assert a_class in {name for frame in found for _, name in frame}


def test_real_labels_without_images(data, tmp_path):
    cvat = find_labels(data / "labels/coco-cvat")
    annotations = json.loads((data / "labels/coco-cvat/instances_default.json").read_text())["annotations"]
    labels = [entry.read() for entry in cvat.entries]
    assert cvat.names == ("furcullaria", "zostera") and sum(
        len(one.objects) + len(one.crowds) for one in labels
    ) == len(annotations)
    for name in ("000151", "000294"):
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), np.zeros((496, 496, 3), np.uint8))
    truth = open_ground_truth(open_source(tmp_path), data / "labels/voc-damaged")
    assert [label is None for _, label in truth.frames()] == [False, True]
    assert "None" in truth.names and "000294.xml is not readable XML" in truth.source.notes[0]


def test_dives_labelled_apart_keep_their_own_class_order(tmp_path):
    first = {"a/1.jpg": IMAGE, "a/1.txt": ROW, "a/classes.txt": NAMES}
    second = {"b/images/2.jpg": IMAGE, "b/labels/2.txt": "0" + ROW[1:], "b/classes.txt": "étoile\nurchin"}
    assert boxes(write(tmp_path, first | second)) == [BOX, BOX]
