"""Several sets, classes that a set does not label, and classes that the data cannot teach."""

import collections
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from support import CLASSES, command, picture, write_video, write_yolo
from training_setup import CPU, QUICK

from uw_perception import Detector
from uw_perception.cli.main import build_parser
from uw_perception.cli.train import _set_options
from uw_perception.core.errors import ConfigError
from uw_perception.networks.model_file import open_model
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.training import TrainingSet, train
from uw_perception.training.augment.transforms import augment, known_classes
from uw_perception.training.data import dataset as datasets
from uw_perception.training.data.options import DataOptions
from uw_perception.training.data.summary import describe
from uw_perception.training.kept_classes import classes_to_keep
from uw_perception.training.loader import BatchLoader
from uw_perception.training.losses.assigner import Targets
from uw_perception.training.losses.detection import DetectionLoss
from uw_perception.training.recipe import make_recipe

RED, BLUE = (0, 0, 255), (255, 0, 0)


def plain_set(folder, colour, names, boxed, count=10):
    """Pictures of one colour, each with a box of every class in `boxed`."""
    folder.mkdir()
    (folder / "classes.txt").write_text("\n".join(names))
    for index in range(count):
        cv2.imwrite(str(folder / f"{index}.png"), np.full((64, 96, 3), colour, np.uint8))
        (folder / f"{index}.txt").write_text("\n".join(f"{names.index(name)} 0.5 0.5 0.3 0.3" for name in boxed))
    return folder


@pytest.fixture
def sets(tmp_path):
    reef = plain_set(tmp_path / "reef", RED, ["crab", "Fish", "eel"], ["crab", "Fish"])
    return reef, plain_set(tmp_path / "kelp", BLUE, ["shark", "fish", "crab"], ["fish", "shark"], 20)


def loaded(folder, *sets, **options):
    return datasets.load_dataset(DataOptions(sets, **options), 96, folder, lambda _: lambda: None)


def test_sets_are_joined_by_name_and_know_only_what_they_label(sets, tmp_path):
    dataset = loaded(tmp_path, *map(TrainingSet, sets))
    assert (dataset.class_names, dataset.unboxed) == (("crab", "Fish", "shark"), ("eel",))
    assert [one.known for one in dataset.sets] == [("crab", "Fish"), ("Fish", "shark")]
    assert dataset.sets[1].valid[0].label.objects.labels == ["Fish", "shark"]
    assert [(len(one.train), len(one.valid)) for one in dataset.sets] == [(8, 2), (16, 4)]


def test_a_class_can_be_declared_absent(sets, tmp_path):
    dataset = loaded(tmp_path, TrainingSet(sets[0], absent=["SHARK"]), TrainingSet(sets[1], absent="all"))
    assert not any(sample.unknown for sample in dataset.train)
    with pytest.raises(ConfigError, match="--absent names whale"):
        loaded(tmp_path, TrainingSet(sets[0], absent=["whale"]))


def test_a_weight_is_how_often_a_picture_is_seen(sets, tmp_path):
    dataset = loaded(tmp_path, TrainingSet(sets[0], weight=2.5), TrainingSet(sets[1], weight=0.25))
    loader = BatchLoader(dataset, make_recipe({"image_size": 96, "batch": 4}), 32, CPU, resident=True)
    epochs = [
        collections.Counter(
            n for step in range(at, at + 6) for n in loader.prepare(step, mosaic=False).source[::4].tolist()
        )
        for at in range(0, 120, 6)
    ]
    assert loader.steps_per_epoch == 6 and set().union(*epochs) == set(range(24))
    assert all(sum(seen[n] for n in range(8)) == 20 and {seen[n] for n in range(8)} == {2, 3} for seen in epochs)


def test_a_long_background_is_thinned_and_does_not_swamp_the_labels(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MAX_BACKGROUND_FRAMES", 20)
    deck = write_video(tmp_path / "deck.mkv", range(0, 4000, 40))
    background = loaded(tmp_path, TrainingSet(sets[1]), TrainingSet(deck, background=True)).sets[1]
    assert [sample.time_ns for sample in background.train + background.valid] == list(range(0, 4 * 10**9, 2 * 10**8))
    assert (background.weight, background.known) == (0.25, ("shark", "fish"))


@pytest.mark.parametrize(("mosaic", "mixup"), [(False, 0), (True, 0), (True, 0.5)])
def test_a_class_costs_nothing_on_the_pixels_of_a_set_that_does_not_label_it(sets, tmp_path, mosaic, mixup):
    recipe = make_recipe({"image_size": 96, "batch": 8, "water": 0, "saturation": 0, "mixup": mixup})
    loader = BatchLoader(loaded(tmp_path, *map(TrainingSet, sets)), recipe, 32, CPU)
    loss, batch = DetectionLoss("ciou", loader.canvas_hw, (8, 16, 32)), loader.prepare(0, mosaic=mosaic)
    loader.load(batch)
    x, y = loss.centres[:, :2].long().T
    red, green, blue = augment(loader.pixels, batch.plan, loader.canvas_hw)[:, :, y, x].unbind(1)
    scores = torch.zeros(8, 3, len(x), requires_grad=True)
    nothing = Targets(torch.zeros(1, dtype=torch.long), torch.zeros(1, dtype=torch.long), torch.zeros(1, 4))
    loss(torch.zeros(8, 64, len(x)), scores, nothing, known_classes(batch.plan, loss.centres[:, :2]))[1].backward()
    crab, fish, shark = (scores.grad != 0).unbind(1)
    on_reef, on_kelp = (red > 0.2) & (green == 0), (blue > 0.2) & (green == 0)
    assert fish.all() and on_reef.any() and on_kelp.any()
    assert shark[on_reef].float().mean() < 0.02 and crab[on_kelp].float().mean() < 0.02  # but for anchors on a seam
    assert mixup or min(crab[on_reef].float().mean(), shark[on_kelp].float().mean()) > 0.98


def options_of(text):
    return _set_options(build_parser().parse_args(["train", "--out", "run", *text.split()]).set_options)


def test_options_belong_to_the_set_before_them():
    assert options_of("--topic t --data a") == [{"data": "a", "background": False, "topic": "t"}]
    assert options_of("--data a --weight 2 --background b --data c --absent x,y") == [
        {"data": "a", "background": False, "weight": 2},
        {"data": "b", "background": True},
        {"data": "c", "background": False, "absent": ("x", "y")},
    ]
    for ambiguous in ("--topic t --data a --data b", "--data a --data b --weight 1 --weight 2"):
        with pytest.raises(ConfigError, match="after"):
            options_of(ambiguous)


def test_each_set_is_scored_apart_and_a_few_boxes_give_no_score(small, tmp_path):
    dense = SyntheticDive(4000, (320, 180), seed=3, spacing=110)
    other = write_yolo(tmp_path / "other", dense, range(0, 4000, 200))
    (water := tmp_path / "water").mkdir()
    for index in range(10):  # each unlike the others, since repeats are given no score
        cv2.imwrite(str(water / f"{index}.png"), picture(index))
    words = ["--data", small, "--data", other, "--background", water, "--out", tmp_path / "run", "--epochs", 1]
    output = command("train", *words, *QUICK).partition("on the validation images:")[2]
    first, second, third = (json.loads((tmp_path / f"run/metrics{end}.json").read_text()) for end in ("", "-2", "-3"))
    assert (first["frames"], second["frames"], third["frames"]) == (2, 4, 2)
    assert "have only" in first["doubt"] and first["doubt"] in output and f"{small.name}: mAP" not in output
    assert "no measure of the model" in (tmp_path / "run/report.html").read_text()
    assert second["doubt"] is None and f"other: mAP50 {100 * second['map50']:.1f}" in output
    assert f"water: {third['empty_frames']['false_boxes']} false boxes in 2 frames" in output
    assert "map50 other" in (tmp_path / "run/curves.csv").read_text()


def test_near_repeats_give_no_score(tmp_path):
    hovering = write_yolo(tmp_path / "hovering", SyntheticDive(1, (320, 180), spacing=110), [0])
    for copy in range(1, 20):
        shutil.copy(hovering / "images/shot000.jpg", hovering / f"images/shot{copy:03d}.jpg")
        shutil.copy(hovering / "labels/shot000.txt", hovering / f"labels/shot{copy:03d}.txt")
    water = TrainingSet(plain_set(tmp_path / "water", BLUE, [], []), background=True)
    labelled, empty = (
        line for line in describe(loaded(tmp_path, TrainingSet(hovering), water))[0] if "measure" in line
    )
    assert "nearly repeat training images (4 of 4)" in labelled and "Label at least 50 boxes" in labelled
    assert "nearly repeat training images (2 of 2)" in empty and "`evaluate --empty`" in empty


@pytest.mark.parametrize(
    ("boxed", "count", "class_map", "kept"),
    [
        (["fish"], 10, {}, CLASSES),
        (["Echinus", "starfish"], 10, {}, ("holothurian", "scallop")),
        (["fish", "echinus"], 10, {}, CLASSES),
        (["fish", "echinus"], 70, {}, ("holothurian", "scallop", "starfish")),
        (["echinus"], 10, {"echinus": "urchin"}, ("holothurian", "scallop", "starfish")),
    ],
)
def test_the_classes_that_the_data_cannot_teach(tmp_path, boxed, count, class_map, kept):
    data = plain_set(tmp_path / "data", RED, [*boxed, "scallop"], boxed, count)
    dataset = loaded(tmp_path, TrainingSet(data), class_map=class_map)
    assert tuple(classes_to_keep(open_model("dsw-yolov8n"), dataset, class_map)) == kept


def test_adding_classes_one_after_another_changes_no_box_of_the_old_ones(sets, dive, tmp_path):
    def boxes(model, classes):
        return list(Detector.load(model, backend="torch", device="cpu", image_size=640, classes=classes)(dive.image(0)))

    quick = {"epochs": 1, "image_size": 96, "batch": 4, "device": "cpu"}
    first = train(sets[0], tmp_path / "first", classes=["crab"], **quick)
    alone = train(sets[0], tmp_path / "alone", classes=["crab"], keep_classes=False, **quick)
    assert first.history[0]["map50_95"] == alone.history[0]["map50_95"] and open_model(alone.model).class_names == (
        "crab",
    )
    second = train(sets[1], tmp_path / "second", model=first.model, **quick)
    shutil.rmtree(tmp_path / "first")
    train(None, tmp_path / "second", resume=True, device="cpu")
    assert open_model(second.model).class_names == (*CLASSES, "crab", "shark", "fish")
    assert boxes(second.model, CLASSES) == boxes("dsw-yolov8n", CLASSES) != []
    again = train(sets[1], tmp_path / "again", model=second.model, **quick)
    assert [one["gives"] for one in open_model(again.model).architecture["members"]] == [
        [*CLASSES],
        ["crab"],
        ["shark", "fish"],
    ]
