import json

import cv2
import numpy as np
import PIL.Image
import pytest
from label_samples import BOX, IMAGE, NAMES, ROW, VOC, YAML, boxes, coco, read, write
from training_setup import dataset_at

from uw_perception.core.errors import SourceError
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.datasets.label_files import find_labels
from uw_perception.datasets.shapes import box_around, centred_box, rotated_box
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.sources.any_source import open_source

ALIASES = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(10)) + "path: *a10"
MASK = {"size": [100, 200], "counts": [2030, *[40, 60] * 59, 40, 12030]}


def cvat(shapes):
    return f'<annotations><image id="0" name="a.jpg" width="200" height="100">{shapes}</image></annotations>'


def labelme(*shapes):
    shapes = [{"label": "étoile", "shape_type": kind, "points": points, "group_id": 1} for kind, points in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": 200, "imageHeight": 100})


def beside(name, content, **others):
    return {"a.jpg": IMAGE, name: content} | others


def yolo(row, declared=""):
    return {"a.jpg": IMAGE, "a.txt": row, "data.yaml": YAML + declared}


LAYOUTS = {
    "yolo with a track id": yolo("1 0.25 0.5 0.3 0.4 7"),
    "yolo with a score": yolo("1 0.25 0.5 0.3 0.4 0.9"),
    "yolo with a score and a track id": yolo("1 0.25 0.5 0.3 0.4 0.9 1"),
    "yolo pose": yolo("1 0.25 0.5 0.3 0.4 0.2 0.5 0.9 0.9", "kpt_shape: [2, 2]"),
    "yolo pose with flags": yolo("1 0.25 0.5 0.3 0.4 0.2 0.5 2 0 0 0"),
    "yolo oriented box": yolo("1 0.1 0.4 0.3 0.3 0.4 0.6 0.2 0.7"),
    "yolo polygon with a track id": yolo("1 0.1 0.3 0.4 0.3 0.2 0.7 12"),
    "yolo polygon with a score and a track id": yolo("1 0.1 0.3 0.4 0.3 0.2 0.7 0.9 12"),
    "yolo with decimal commas": yolo("1 0,25 0,5 0,3 0,4"),
    "a picture called like a split": {"test1.jpg": IMAGE, "test1.txt": ROW, "classes.TXT": NAMES},
    "yaml from a web page": yolo(ROW) | {"data.yaml": "nc:\xa02\nnames:\n  0: urchin\n\t1: e\u0301toile"},
    "label studio's hash": {"a.jpg": IMAGE, "0a1b2c3d__9f8e7d6c-a.txt": ROW, "classes.txt": NAMES},
    "roboflow's hash": {"Reef 1.5.jpg": IMAGE, "Reef-1-5_jpg.rf.0a1b.txt": ROW, "classes.txt": NAMES},
    "a hash on the picture": {"0a1b2c3d-a.jpg": IMAGE, "a.jpg.txt": ROW, "classes.txt": NAMES},
    "coco mask from cvat": beside("c.json", coco(iscrowd=1, segmentation=MASK, attributes={"occluded": False})),
    "coco rotated": beside("c.json", coco(bbox=[30, 20, 40, 60], attributes={"rotation": 270.0})),
    "coco with only a polygon": beside("c.json", coco(bbox=[], segmentation=[[20, 30, 80, 30], [50, 70]])),
    "coco with only a mask": beside("c.json", coco(bbox=None, segmentation=MASK)),
    "coco from a table": beside("c.json", coco(image_id=7.0, category_id="3")),
    "voc rotated": beside(
        "a.xml",
        VOC.format(200, 100, 30, 20, 70, 80).replace(
            "</object>",
            "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes></object>",
        ),
    ),
    "labelme's xml": beside(
        "a.xml",
        "<annotation><object><name>étoile</name><polygon><pt><x>20</x><y>30</y></pt><pt><x>80</x><y>70</y></pt>"
        "</polygon></object><object><deleted>1</deleted></object></annotation>",
    ),
    "cvat box": beside("c.xml", cvat('<box label="étoile" xtl="30" ytl="20" xbr="70" ybr="80" rotation="90"/><tag/>')),
    "cvat ellipse": beside(
        "c.xml", cvat('<ellipse label="étoile" cx="50" cy="50" rx="30" ry="20"/><points label="eye"/>')
    ),
    "cvat parts": beside(
        "c.xml",
        cvat(
            '<polygon label="étoile" points="20,30;25,30;25,40" group_id="1"/>'
            '<mask label="étoile" left="70" top="60" width="10" height="10" rle="0, 100" group_id="1"/>'
        ),
    ),
    "labelme rectangle": beside("a.json", labelme(("rectangle", [[80, 70], [20, 30]]), ("point", [[1, 1]]))),
    "labelme parts": beside("a.json", labelme(("polygon", [[20, 30], [25, 40]]), ("mask", [[70, 60], [80, 70]]))),
    "viame": beside(
        "v.csv", "# 1: Detection or Track-id,2\n0,a.jpg,0,20,30,80,70,1,-1,urchin,0.2,étoile,1,(kp) head 1 1"
    ),
    "viame from a spreadsheet": beside("v.csv", "Dive 1;;\n0,0;a.jpg;0;20,0;30;80;70;1;-1;étoile;1;checked\n;;;"),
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
        ({"a.txt": "0 nan 0.5 0.1 0.1"}, "expected numbers"),
        ({"a.txt": "0 0.5 0.5 0.1"}, "not 4 values"),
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
        ({}, "no YOLO, Pascal VOC, COCO, CVAT, LabelMe or VIAME labels"),
        ({"c.json": coco(bbox=[])}, r"annotation 1 \(id 1, étoile in a.jpg\): it has no bbox"),
        ({"c.json": coco(bbox=[], segmentation={"size": [10**9] * 2, "counts": "x"})}, "annotation 1"),
        ({"c.json": '{"categories": [], "annotations": ' + "[" * 10**5}, "not valid JSON"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY a "aaaa">]><annotations>&a;</annotations>'}, "declares XML entities"),
        ({"a.txt": ROW, "data.yaml": YAML + "path: " + "[" * 10**5}, "nested more than 50 levels"),
        ({"a.txt": ROW, "data.yaml": YAML + ALIASES}, "counting what its aliases"),
        ({"a.txt": ROW, "data.yaml": YAML + "path: &a [*a]"}, "counting what its aliases"),
        ({"a.txt": "1 0.7 0.5 0.3 0.4 0.6 0.4 0.8 0.6"}, r"could be polygons.*kpt_shape: \[2, 2\]"),
        ({"p.json": '[{"annotations": [{"result": [{"from_name": "x"}]}]}]'}, r"p.json \(Label Studio's own JSON"),
        ({"t.json": '{"tracks": {"0": {"confidencePairs": []}}}'}, r"t.json \(DIVE's JSON; export VIAME CSV"),
        ({"gt.csv": "1,1,20,30,60,40,1,-1,-1,-1", "x.zip": ""}, r"gt.csv \(an unknown format\); x.zip \(an archive"),
        ({"v.csv": "0,a.jpg,0,20,30,80,70,1,-1,x,1\n1,a.jpg,0,20,?,80,70,1,-1,x,1"}, "v.csv, line 2"),
        ({"v.csv": "0,a.jpg,0,20,30,80,70,1,-1,x,1\nTotal,,0,20,30,80,70,1,-1,,1"}, "v.csv, line 2"),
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


def test_a_picture_without_a_label_file_in_a_named_split_is_a_negative(tmp_path):
    names = ["train/a", "val/a", "val/b", "val/c", "test/d"]
    files = {f"images/{name}.jpg": IMAGE for name in names} | {"labels/train/a.txt": ROW, "labels/val/B.TXT": ROW}
    write(tmp_path, files | {"data.yaml": "train: images/train\nval: images/val\ntest: images/test\n" + YAML})
    for source in (tmp_path, tmp_path / "data.yaml", tmp_path / "images/val"):
        if source.name == "val":
            (tmp_path / "labels/val/B.TXT").rename(tmp_path / "labels/val/b.txt")
        found, notes = read(source)
        assert found == [[], BOX, []] and "2 pictures in a split" in notes
    assert boxes(tmp_path, split="all") == [BOX, [], BOX, [], None]
    dataset = dataset_at(tmp_path, tmp_path, 64)
    assert [len(sample.label.objects) for sample in dataset.valid] == [0, 1, 0] and not dataset.sets[0].unlabelled


def test_a_negative_never_takes_the_label_of_its_namesake(tmp_path):
    files = {f"{dive}/images/1.jpg": IMAGE for dive in "abc"} | {"a/labels/1.txt": ROW}
    write(tmp_path, files | {"data.yaml": "train: a/images\nval: b/images\n" + YAML})
    assert boxes(tmp_path) == [[]]


def test_labels_with_other_names_do_not_make_every_picture_a_negative(tmp_path):
    write(tmp_path, {"images/val/1.jpg": IMAGE, "labels/val/img1.txt": ROW, "data.yaml": "val: images/val\n" + YAML})
    with pytest.raises(SourceError, match="No label fits"):
        boxes(tmp_path)


def test_negatives_of_an_export_without_pictures(tmp_path):
    pictures = write(tmp_path / "pictures", {f"{name}.jpg": IMAGE for name in "abc"})
    listed = "data/images/train/a.jpg\ndata/images/train/b.jpg"
    export = {"labels/train/a.txt": ROW, "train.txt": listed, "data.yaml": "train: train.txt\n" + YAML}
    assert boxes(pictures, write(tmp_path / "export", export)) == [BOX, [], None]


@pytest.mark.parametrize("entry", ["images/val", "[images/train, gone]", "../valid/images", "labels", "/"])
def test_a_split_that_is_not_there_is_an_error_when_it_is_needed(tmp_path, entry):
    config = f"train: images/train\nval: {entry}\n" + YAML
    write(tmp_path, {"images/train/a.jpg": IMAGE, "labels/train/a.txt": ROW, "data.yaml": config})
    with pytest.raises(SourceError, match=r"`val` names .* which is not there"):
        boxes(tmp_path)
    with pytest.raises(SourceError, match="`val` names"):
        dataset_at(tmp_path, tmp_path, 64)
    assert boxes(tmp_path, split="train") == [BOX]


@pytest.mark.parametrize("attributes", [None, {"occluded": False, "crowd": True}])
def test_true_crowds_stay_ignored_and_are_counted(tmp_path, attributes):
    found, notes = read(write(tmp_path, beside("c.json", coco(iscrowd=1, segmentation=MASK, attributes=attributes))))
    assert found == [[]] and "1 crowd regions" in notes


def test_a_size_from_before_the_exif_rotation(tmp_path):
    def turned(info=None, **annotation):
        content = json.loads(coco(**annotation)) | {"info": info}
        content["images"][0] |= {"width": 100, "height": 200}
        return boxes(write(tmp_path, beside("c.json", json.dumps(content))))

    studio = {"contributor": "Label Studio"}
    assert turned(studio) == [BOX]
    assert turned(studio, bbox=[10, 60, 30, 80], segmentation=[[10, 60, 40, 140]]) == [BOX]
    assert turned(bbox=[120, 30, 60, 40]) == [[([120, 30, 180, 70], "étoile")]]
    with pytest.raises(SourceError, match="EXIF"):
        turned()


def test_what_is_not_read_is_named(tmp_path):
    others = {"a.json": labelme(), "other.json": "{}", "notes.json": "{}", "found.json": coco(score=1)}
    found, notes = read(write(tmp_path, beside("c.json", coco(), **others)))
    assert found == [BOX] and "notes.json" not in notes
    assert all(text in notes for text in ("a.json (LabelMe)", "other.json (an unknown", "found.json (model-labelled)"))


def test_a_picture_with_only_points_is_not_empty(tmp_path):
    files = {"a.json": labelme(("circle", [[50, 50], [53, 54]])), "b.json": labelme(("point", [[1, 1]]))}
    found, notes = read(write(tmp_path, files | {"c.json": labelme()} | {f"{name}.jpg": IMAGE for name in "abc"}))
    assert found == [[([45, 45, 55, 55], "étoile")], None, []] and "1 points" in notes


def test_a_rotated_box_is_the_one_around_its_outline():
    for x, y, width, height, degrees in np.random.default_rng(0).uniform(1, 360, (100, 5)):
        box, shape = centred_box(x, y, width, height), ((x, y), (width, height), degrees)
        assert np.allclose(rotated_box(box, degrees), box_around(cv2.boxPoints(shape).ravel()), atol=0.01)
        angles = np.linspace(0, 2 * np.pi, 2000)
        points = (width / 2 * np.cos(angles) + 1j * height / 2 * np.sin(angles)) * np.exp(1j * np.radians(degrees))
        outline = np.stack([points.real + x, points.imag + y], 1)
        assert np.allclose(rotated_box(box, degrees, ellipse=True), box_around(outline.ravel()), atol=0.01)
