import csv
import json
import shutil
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import safetensors.numpy
import torch
from support import CLASSES, command, write_yolo
from training_setup import CPU, QUICK, dataset_at, losses_over

from uw_perception import Detector
from uw_perception.core.errors import ConfigError
from uw_perception.inference.backends.selection import candidates
from uw_perception.networks.architecture import load_architecture
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network, save_network
from uw_perception.networks.stock import DetectionModel
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.training import train, validation
from uw_perception.training.checkpoint import load_checkpoint
from uw_perception.training.data.summary import describe
from uw_perception.training.distributed import ProcessGroup
from uw_perception.training.initialization import choose_architecture, starting_network
from uw_perception.training.loader import BatchLoader
from uw_perception.training.recipe import load_recipe, make_recipe, named_recipes


def curves(folder):
    return [
        {key: float(value) for key, value in row.items()}
        for row in csv.DictReader((folder / "curves.csv").read_text().splitlines())
    ]


def test_named_recipes_hold_the_papers_settings(tmp_path):
    recipes = {name: load_recipe(name, {}) for name in named_recipes()}
    assert (recipes["dsw"].box_loss, recipes["dsw"].optimizer, recipes["dsw"].epochs, recipes["dsw"].rate) == (
        "wise-iou-v3",
        "sgd",
        200,
        0.01,
    )
    assert (recipes["mu-released"].box_loss, recipes["mu-released"].optimizer, recipes["mu-released"].weight_decay) == (
        "mpdiou",
        "adamw",
        0.0005,
    )
    (tmp_path / "mine.yaml").write_bytes(
        "base: dsw\r\nrate: 1e-3\r\narchitecture:\r\n  blocks: {8: lark}\r\n".encode("utf-8-sig")
    )
    mine = load_recipe(str(tmp_path / "mine.yaml"), {"epochs": 7})
    assert (mine.rate, mine.epochs, mine.optimizer, choose_architecture(mine, None)) == (
        0.001,
        7,
        "sgd",
        load_architecture("lark-last"),
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epoch": 3}, "has no epoch"),
        ({"epochs": 1.5}, "whole number"),
        ({"scale": 2}, "two rising"),
        ({"box_loss": "giou"}, "ciou or"),
        ({"square": "maybe"}, "true or false"),
    ],
)
def test_bad_recipes_are_explained(values, message):
    with pytest.raises(ConfigError, match=message):
        make_recipe(values)


def test_head_rows_follow_class_names_not_positions():
    start = load_network(open_model("dsw-yolov8n"))
    network, text = starting_network(start.architecture, ["Starfish", "crab", "holothurian", "kelp"], start)
    old, new = (one.state_dict()["model.22.cv3.1.2.weight"] for one in (start, network))
    assert torch.equal(new[[0, 2]], old[[3, 0]]) and not any(
        torch.equal(new[row], other) for row in (1, 3) for other in old
    )
    assert "100% of the weights, and the classes Starfish, holothurian" in text


def test_without_a_split_whole_dives_or_the_end_are_held_out(small, tmp_path):
    assert [sample.name for sample in dataset_at(small, tmp_path).valid] == ["images/shot320.jpg", "images/shot360.jpg"]
    for dive in ("a", "b", "c"):
        shutil.copytree(small, tmp_path / "dives" / dive)
    dataset = dataset_at(tmp_path / "dives", tmp_path)
    assert (
        {sample.name[0] for sample in dataset.valid} == {"c"}
        and len(dataset.valid) == 10
        and "by dive" in dataset.sets[0].split_rule
    )


def test_the_summary_names_damage_rare_classes_and_repeats(small, tmp_path):
    shutil.copytree(small, tmp_path / "set/train")
    valid = write_yolo(tmp_path / "set/valid", SyntheticDive(400, (320, 180), seed=1), [1, 150, 300])
    shutil.copytree(valid, tmp_path / "set/test")
    cv2.imwrite(str(valid / "images/shot001.jpg"), np.roll(cv2.imread(str(small / "images/shot040.jpg")), 1, 0) + 9)
    (tmp_path / "set/train/images/shot080.jpg").write_bytes(b"\xff\xd8 broken")
    (tmp_path / "set/train/labels/shot120.txt").write_bytes(bytes(64))
    text = "\n".join(describe(dataset_at(tmp_path / "set", tmp_path, 320))[0])
    assert "8 training and 3 validation images" in text and "rare" in text
    assert "shot080.jpg was skipped" in text and "shot120.txt holds zeros" in text
    assert (
        "1 validation images nearly repeat" in text
        and "valid/images/shot001.jpg nearly repeats train/images/shot040.jpg" in text
    )


def test_streaming_gives_the_same_batches_as_keeping_the_data_on_the_device(small, tmp_path):
    dataset, recipe = dataset_at(small, tmp_path), make_recipe({"image_size": 96})
    feeds = [BatchLoader(dataset, recipe, 32, CPU, resident) for resident in (False, True)]
    for loader in feeds:
        loader.load(loader.prepare(5, mosaic=True))
    assert torch.equal(feeds[0].pixels, feeds[1].pixels) and feeds[0].pixels.any()
    halves = [BatchLoader(dataset, recipe, 32, ProcessGroup(CPU.device, rank, 2), True) for rank in range(2)]
    epoch = [
        loader.prepare(step, mosaic=False).source[::4] for loader in halves for step in range(loader.steps_per_epoch)
    ]
    assert sorted(torch.cat(epoch).tolist()) == list(range(8))


@pytest.mark.parametrize("name", ["mu-released", "mu-printed", "dsw", "urpc"])
def test_each_recipe_lowers_its_loss(small, tmp_path, name):
    losses = losses_over(24, dataset_at(small, tmp_path), load_recipe(name, {"image_size": 96, "batch": 4}))
    assert sum(losses[-2:]) < sum(losses[:2])


@pytest.mark.parametrize("config", ["yolo11n.yaml", "yolo26n.yaml"])
def test_an_ultralytics_checkpoint_can_be_the_start(small, tmp_path, config):
    torch.save({"model": DetectionModel(config, nc=2, verbose=False)}, tmp_path / "theirs.pt")
    output = command(
        "train", "--data", small, "--out", tmp_path / "run", "--model", tmp_path / "theirs.pt", "--epochs", 1, *QUICK
    )
    assert "100% of the weights" in output and curves(tmp_path / "run")[0]["box_loss"] > 0
    assert Detector.load(tmp_path / "run/best.safetensors", backend="torch").class_names == ("0", "1", *CLASSES)


def test_a_real_run_learns_new_classes(tmp_path):
    data = write_yolo(tmp_path / "data", SyntheticDive(1200, (320, 180)), range(0, 1200, 30))
    (data / "classes.txt").write_text("worm\nburr\ncoin\nasterisk")  # none that the starting model knows
    output = command(
        "train",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        "--epochs",
        14,
        "--image-size",
        256,
        "--seed",
        1,
        "--batch",
        4,
    )
    history, metrics = curves(tmp_path / "run"), json.loads((tmp_path / "run/metrics.json").read_text())
    assert history[0]["map50"] < 0.4 and metrics["map50"] > 0.8 and "split by time" in output
    assert metrics["map50_95"] == pytest.approx(max(row["map50_95"] for row in history), abs=1e-4)
    assert all(cv2.imread(str(tmp_path / "run" / name)) is not None for name in ("curves.png", "batch.jpg"))
    unseen = SyntheticDive(1, (640, 360), seed=5).image(0)
    assert "burr" in Detector.load(tmp_path / "run/best.safetensors")(unseen).labels
    assert "never overwritten" in command("train", "--data", data, "--out", tmp_path / "run", status=2)


def test_a_killed_run_resumes_to_the_same_weights(small, tmp_path):
    data = shutil.copytree(small, tmp_path / "data")
    words = ["train", "--data", data, "--epochs", 6, "--box-loss", "wise-iou-v3", "--seed", 3, *QUICK, "--out"]
    command(*words, tmp_path / "whole")
    process = subprocess.Popen(
        [sys.executable, "-m", "uw_perception", *map(str, words), tmp_path / "cut"], stderr=subprocess.DEVNULL
    )
    while not ((tmp_path / "cut/curves.csv").exists() and len(curves(tmp_path / "cut")) >= 2):
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert 0 < load_checkpoint(tmp_path / "cut")[0].progress.step < 24
    assert "cannot change" in command("train", "--out", tmp_path / "cut", "--resume", "--epochs", 9, status=2)
    (data / "labels/shot000.txt").write_text("")
    assert "labels have changed" in command("train", "--out", tmp_path / "cut", "--resume", status=2)
    command("train", "--out", tmp_path / "cut", "--resume", "--data", small, "--device", "cpu")
    whole, resumed = (
        safetensors.numpy.load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "cut")
    )
    np.testing.assert_equal(resumed, whole)
    assert whole["loss/box_loss.mean"] < 1 and not list((tmp_path / "cut").glob("*partial*"))
    assert [row["box_loss"] for row in curves(tmp_path / "cut")] == [
        row["box_loss"] for row in curves(tmp_path / "whole")
    ]


def test_divergence_stops_with_its_cause(small, tmp_path):
    (tmp_path / "wild.yaml").write_text("rate: 1e9\nwarmup_epochs: 0")
    output = command(
        "train", "--data", small, "--out", tmp_path / "run", "--recipe", tmp_path / "wild.yaml", *QUICK, status=2
    )
    assert "not finite" in output and "lower `rate`" in output
    assert all(tensor.isfinite().all() for tensor in load_checkpoint(tmp_path / "run")[1].values())


def test_a_time_budget_on_a_bag(small, tmp_path):
    command("make-bag", small, tmp_path / "bag")
    output = command(
        "train", "--data", tmp_path / "bag", "--out", tmp_path / "run", "--minutes", 0.05, "--epochs", 9999, *QUICK
    )
    assert "time budget" in output and curves(tmp_path / "run")[-1]["rate"] < 0.0007


def test_early_stopping(small, tmp_path):
    (tmp_path / "still.yaml").write_text("rate: 1e-9\nstart: random\narchitecture: yolov8n\npatience: 2")
    assert "no gain in 2 epochs" in command(
        "train", "--data", small, "--out", tmp_path / "run", "--recipe", tmp_path / "still.yaml", *QUICK
    )
    assert len(curves(tmp_path / "run")) < 20


def test_int8_is_offered_only_when_it_is_shown_to_be_accurate(small, tmp_path):
    shipped = open_model("yolov8n")
    if candidates(shipped, "cpu", "auto", "auto")[0][1] != "int8":
        pytest.skip("this processor does not run int8")
    dataset, path = dataset_at(small, tmp_path, 320), tmp_path / "best.safetensors"
    save_network(load_network(shipped), path, image_size=320, provenance={})
    assert (
        not validation.add_int8_ranges(path, dataset, {"map50": 1, "map50_95": 1}) and not open_model(path).int8_ranges
    )
    assert validation.add_int8_ranges(path, dataset, {"map50": 0.1, "map50_95": 0.1})
    assert Detector.load(path, device="cpu").backend.precision == "int8"


def test_the_function_returns_the_run_and_leaves_torchs_random_state_alone(small, tmp_path):
    before = torch.get_rng_state()
    result = train(small, tmp_path / "run", model="yolov8n", epochs=2, image_size=96, batch=4, device="cpu")
    assert torch.equal(torch.get_rng_state(), before)
    assert [row["epoch"] for row in result.history] == [1, 2] and open_model(result.model).class_names == CLASSES
    assert result.evaluation.models[0].map50 == json.loads((tmp_path / "run/metrics.json").read_text())["map50"]
