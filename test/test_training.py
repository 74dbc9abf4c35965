import csv
import json
import shutil
import socket
import subprocess
import sys
import time

import cv2
import emulated_gpu
import numpy as np
import pytest
import safetensors.numpy
import torch
from support import CLASSES, command, write_yolo
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from uw_perception import Detector
from uw_perception.errors import ConfigError
from uw_perception.inference.selection import candidates
from uw_perception.networks.architecture import load_architecture
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network, save_network
from uw_perception.networks.stock import DetectionModel
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.training import summary, validation
from uw_perception.training.assigner import Targets
from uw_perception.training.checkpoint import load_checkpoint
from uw_perception.training.dataset import DataOptions, load_dataset
from uw_perception.training.feed import Feed
from uw_perception.training.loss import DetectionLoss
from uw_perception.training.painting import paint
from uw_perception.training.processes import Processes, joined
from uw_perception.training.recipe import load_recipe, make_recipe, named_recipes
from uw_perception.training.start import choose_architecture, starting_network
from uw_perception.training.step import Step

CPU = Processes(torch.device("cpu"))
QUICK = ("--image-size", 96, "--batch", 2, "--device", "cpu")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Ten synthetic frames: enough to exercise the loop, and no model that anyone keeps."""
    return write_yolo(tmp_path_factory.mktemp("small"), SyntheticDive(400, (320, 180)), range(0, 400, 40))


def dataset_at(path, scratch, size=96):
    return load_dataset(DataOptions(str(path)), size, scratch, lambda _: lambda: None)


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
    start = open_model("dsw-yolov8n")
    network, text = starting_network(start.architecture, ["Starfish", "crab", "holothurian", "kelp"], start)
    old, new = (one.state_dict()["model.22.cv3.1.2.weight"] for one in (load_network(start), network))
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
        and "by dive" in dataset.split_rule
    )


def test_the_summary_names_damage_rare_classes_and_repeats(small, tmp_path):
    shutil.copytree(small, tmp_path / "set/train")
    valid = write_yolo(tmp_path / "set/valid", SyntheticDive(400, (320, 180), seed=1), [1, 150, 300])
    shutil.copytree(valid, tmp_path / "set/test")
    cv2.imwrite(str(valid / "images/shot001.jpg"), np.roll(cv2.imread(str(small / "images/shot040.jpg")), 1, 0) + 9)
    (tmp_path / "set/train/images/shot080.jpg").write_bytes(b"\xff\xd8 broken")
    (tmp_path / "set/train/labels/shot120.txt").write_bytes(bytes(64))
    text = "\n".join(summary.describe(dataset_at(tmp_path / "set", tmp_path, 320))[0])
    assert "8 training and 3 validation images" in text and "rare" in text
    assert "shot080.jpg was skipped" in text and "shot120.txt holds zeros" in text
    assert (
        "1 validation images nearly repeat" in text
        and "valid/images/shot001.jpg nearly repeats train/images/shot040.jpg" in text
    )


def test_streaming_gives_the_same_batches_as_keeping_the_data_on_the_device(small, tmp_path):
    dataset, recipe = dataset_at(small, tmp_path), make_recipe({"image_size": 96})
    feeds = [Feed(dataset, recipe, 32, CPU, resident) for resident in (False, True)]
    for feed in feeds:
        feed.load(feed.prepare(5, mosaic=True))
    assert torch.equal(feeds[0].pixels, feeds[1].pixels) and feeds[0].pixels.any()
    halves = [Feed(dataset, recipe, 32, Processes(CPU.device, rank, 2), True) for rank in range(2)]
    epoch = [feed.prepare(step, mosaic=False).source[::4] for feed in halves for step in range(feed.steps_per_epoch)]
    assert sorted(torch.cat(epoch).tolist()) == list(range(8))


def make_step(dataset, recipe, processes=CPU, graphs=True, **options):
    torch.manual_seed(0)
    start = None if recipe.start == "random" else open_model(recipe.start)
    network, _ = starting_network(choose_architecture(recipe, start), dataset.class_names, start)
    feed = Feed(dataset, recipe, 32, processes, **options)
    return feed, Step(network, recipe, feed, processes, graphs=graphs)


def losses_over(steps, dataset, recipe, processes=CPU, **options):
    (feed, step), losses = make_step(dataset, recipe, processes, **options), []
    for number in range(steps):
        step.optimiser.schedule(0, min(1, (number + 1) / 5), number)
        step(feed.prepare(number % 2, mosaic=True), update=True)
        losses.append(step.totals.sum().item())
        step.totals.zero_()
    return losses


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
    assert Detector.load(tmp_path / "run/best.safetensors", backend="torch").class_names == CLASSES


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ["default", "mu-released", "dsw"])
def test_cuda_graphs_train_as_eager_steps_do(small, tmp_path, name, resident):
    dataset, recipe = dataset_at(small, tmp_path, 256), load_recipe(name, {"image_size": 256, "batch": 8})
    with torch.cuda.stream(torch.cuda.Stream()):
        graphed = losses_over(40, dataset, recipe, Processes(torch.device("cuda:0")), resident=resident)
        eager = losses_over(40, dataset, recipe, Processes(torch.device("cuda:0")), resident=resident, graphs=False)
    assert sum(graphed[-6:]) == pytest.approx(sum(eager[-6:]), rel=0.15)
    assert sum(graphed[-2:]) < sum(graphed[12:14])


@pytest.mark.parametrize("name", ["default", "mu-released", "dsw"])
def test_emulated_graphs_train_exactly_as_eager_steps_do(small, tmp_path, monkeypatch, name):
    dataset, recipe = dataset_at(small, tmp_path), load_recipe(name, {"image_size": 96, "batch": 2})
    emulated_gpu.install(monkeypatch)
    eager = losses_over(7, dataset, recipe, graphs=False)
    before = next(emulated_gpu.replays)
    assert losses_over(7, dataset, recipe) == eager
    assert next(emulated_gpu.replays) - before - 1 == 2 * 4


def test_a_label_count_that_is_first_seen_late_is_not_run_eagerly(small, tmp_path, monkeypatch):
    emulated_gpu.install(monkeypatch)
    feed, step = make_step(dataset_at(small, tmp_path), make_recipe({"image_size": 96, "batch": 2}))
    batch = feed.prepare(0, mosaic=False)
    for _ in range(4):
        step(batch, update=True)
    longer = torch.nn.functional.pad(batch.plan[-1], (0, 0, 0, 16))
    before = next(emulated_gpu.replays)
    step(batch._replace(plan=[*batch.plan[:-1], longer]), update=False)
    assert next(emulated_gpu.replays) - before - 1 == 1 and step.optimiser.gradients.any()


@pytest.mark.parametrize("name", ["default", "mu-released"])
def test_gradients_keep_their_parameters_strides_in_one_buffer(small, tmp_path, name):
    feed, step = make_step(dataset_at(small, tmp_path), load_recipe(name, {"image_size": 96, "batch": 2}))
    step(feed.prepare(0, mosaic=True), update=False)
    trained = [parameter for parameter in step.network.parameters() if parameter.requires_grad]
    assert all(parameter.grad.stride() == parameter.stride() for parameter in trained)
    assert sum(p.grad.count_nonzero() for p in trained) == step.optimiser.gradients.count_nonzero() > 10**5


class HostTensors(TorchDispatchMode):
    """Collects the operators that touch a tensor which is not on the GPU."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **(kwargs or {}))
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, results)))
        if operator.namespace == "aten" and any(tensor.device.type == "cpu" for tensor in tensors):
            self.operators.add(operator)
        return results


@pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need a CUDA build of torch")
@pytest.mark.parametrize(("name", "model"), [("urpc", "yolov8n"), ("mu-released", "yolov8-mu"), ("dsw", "dsw-yolov8n")])
def test_on_fake_cuda_tensors_nothing_touches_or_waits_for_the_host(small, tmp_path, name, model):
    recipe = load_recipe(name, {"image_size": 96, "batch": 8})
    feed, step = make_step(dataset_at(small, tmp_path), recipe)
    loss, deployed = DetectionLoss(recipe.box_loss, feed.canvas_hw, (8, 16, 32)), Deployed(open_model(model), "fp16")
    mode = FakeTensorMode()

    def on_gpu(tensor):
        layout = tensor.shape, tensor.stride()
        with mode:
            return torch.empty_strided(*layout, dtype=tensor.dtype, device="cuda:0")

    for module in (*step.network.modules(), *loss.modules(), *deployed.modules()):
        for tensors in (module._parameters, module._buffers):
            tensors.update({key: on_gpu(tensor) for key, tensor in tensors.items() if tensor is not None})
    plan, pixels = [on_gpu(part) for part in feed.prepare(0, mosaic=True).plan], on_gpu(feed.pixels)
    canvas = on_gpu(torch.zeros(1, 96, 160, 3, dtype=torch.uint8))
    with mode, HostTensors() as host:
        images, labels = paint(pixels, plan, feed.canvas_hw), plan[-1]
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)  # `torch.autocast` turns itself off where there is no GPU
        try:
            outputs = step.network(images)
        finally:
            torch.set_autocast_enabled("cuda", False)
        targets = Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:])
        results = [outputs["boxes"], loss(outputs["boxes"], outputs["scores"], targets), *deployed(canvas)]
    assert host.operators == set() and {result.device.type for result in results} == {"cuda"}
    assert [result.dtype for result in results] == [torch.bfloat16, *[torch.float32] * 3]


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
    assert whole["loss/box_loss.mean"] < 1 and not list((tmp_path / "cut").glob(".partial*"))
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


def train_on_two_processes(module, data, out):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m {module}"
    words = [sys.executable, *launcher.split(), "train", "--data", data, "--out", out, "--epochs", 4, *QUICK]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_two_processes_share_the_work_and_graphs_change_nothing(small, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    output = train_on_two_processes("uw_perception", small, tmp_path / "run")
    state, tensors = load_checkpoint(tmp_path / "run")
    assert (state.processes, state.progress.step, output.count("Epoch 4:")) == (2, 8, 1)
    assert not torch.equal(
        tensors["network/model.0.conv.weight"], load_network(open_model("dsw-yolov8n")).model[0].conv.weight
    )
    assert open_model(tmp_path / "run/best.safetensors").class_names == CLASSES
    output = train_on_two_processes("emulated_gpu", small, tmp_path / "graphed")
    assert output.count("Replayed") == 2 and "Replayed 0" not in output
    torch.testing.assert_close(load_checkpoint(tmp_path / "graphed")[1], tensors, rtol=0, atol=0)


def step_on_one_of_two(rank, dataset_path, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    processes, recipe = Processes(CPU.device, rank, 2), make_recipe({"image_size": 96, "batch": 2})
    emulated_gpu.install(pytest.MonkeyPatch())
    feed, step = make_step(dataset_at(dataset_path, folder), recipe, processes)
    step.optimiser.schedule(0, 1, 0)
    for number in range(6):
        step(feed.prepare(number, mosaic=number % 2 == rank), update=True)
    torch.save([*step.network.parameters(), step.totals], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_processes_that_replay_different_graphs_keep_the_same_weights(small, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(step_on_one_of_two, (small, tmp_path), 2)
    (*first, first_losses), (*second, second_losses) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert all(map(torch.equal, first, second)) and not torch.equal(first_losses, second_losses)


def test_a_torch_without_distributed_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    with pytest.raises(ConfigError, match="without torchrun"), joined("cpu"):
        pass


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
