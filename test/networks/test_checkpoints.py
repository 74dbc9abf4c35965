"""Ultralytics' checkpoints, with the installed Ultralytics as the oracle. Edited networks stand for other releases'."""

import collections
import copy
import fractions
import hashlib
import os
import random
import shutil
import zipfile
from importlib import resources

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.utils.prune
import yaml
from support import CLASSES, command
from torch import nn

from uw_perception import Detector
from uw_perception.core.errors import ModelError
from uw_perception.inference.postprocess import decode_boxes
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import open_model, shipped_models
from uw_perception.networks.network import Network, as_input, load_network, save_network
from uw_perception.networks.stock import Conv, DetectionModel
from uw_perception.networks.ultralytics_file import convert
from uw_perception.system.cache import store
from uw_perception.system.subprocesses import torch_process
from uw_perception.training.initialization import choose_architecture, starting_network
from uw_perception.training.recipe import Recipe

NAMES = ("fish", "海胆", "étoile")
IMAGE = np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8)


@pytest.fixture(scope="module", autouse=True)
def one_converter():
    with torch_process():
        yield


def table_of(config):
    return yaml.safe_load((resources.files("ultralytics") / f"cfg/models/{config}.yaml").read_bytes())


def narrow():
    return table_of("v8/yolov8") | {"scales": {"n": [0.33, 0.125, 512]}, "scale": "n"}


@torch.no_grad()
def measured(network):
    """Fresh networks give the same output for any picture, until their BN statistics are measured."""
    network.train()(torch.rand(2, 3, 192, 192))
    return network.eval()


@torch.no_grad()
def lively(table):
    torch.manual_seed(0)
    network = copy.deepcopy(DetectionModel(table, nc=len(NAMES), verbose=False))  # all networks share one SiLU
    network.names = dict(enumerate(NAMES))
    for name, module in network.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.3, 0.7)
            module.bias.uniform_(-0.3, 0.6)
        if isinstance(module, nn.Conv2d) and "cv3" in name and module.out_channels == len(NAMES):
            module.bias.fill_(-1)
    return measured(network)


def save_checkpoint(path, network, **extra):
    """As Ultralytics' trainer saves one."""
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 192}, **extra}, path)
    network.float()
    return path


def converted(path):
    convert(path, path.with_suffix(".safetensors"))
    return open_model(path.with_suffix(".safetensors"))


@torch.no_grad()
def prediction(network):
    """For each anchor, Ultralytics' xywh and scores."""
    return network(as_input(IMAGE))[0][0].T.numpy()


def test_building_a_network_leaves_no_hook_on_the_activation_that_all_share():
    Network({"ultralytics": narrow()}, NAMES)
    assert not Conv.default_act._forward_hooks


def xywh(xyxy):
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])


def assert_same(model, network):
    boxes, logits = Deployed(model)(torch.from_numpy(IMAGE)[None])
    expected = prediction(network)
    found = decode_boxes(boxes[0].numpy(), np.arange(len(expected)), IMAGE.shape[:2], model.strides)
    assert expected[:, 4].std() > 0.01
    np.testing.assert_allclose(xywh(found), expected[:, :4], atol=0.03)
    np.testing.assert_allclose(logits[0].sigmoid(), expected[:, 4:], atol=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        "v5/yolov5", "v6/yolov6", "v8/yolov8-p6", "v8/yolov8-ghost", "v9/yolov9t", "v10/yolov10n", "11/yolo11",
        "12/yolo12", "26/yolo26",
    ],
)  # fmt: skip
@pytest.mark.parametrize("fused", [False, True])
def test_every_family_computes_what_ultralytics_does(tmp_path, config, fused):
    network = lively(table_of(config))
    model = converted(save_checkpoint(tmp_path / "best.pt", network.fuse(verbose=False) if fused else network))
    assert (model.class_names, model.image_size) == (NAMES, 192)
    assert_same(model, network)


def test_blocks_that_no_stock_table_has(tmp_path):
    rows = [
        ("Focus", [16, 3]), ("ConvTranspose", [16]), ("Conv", [16, 3, 2]), ("BottleneckCSP", [16]), ("C1", [16]),
        ("CBAM", [16]), ("ADown", [32]), ("C3x", [32]), ("RepC3", [32]), ("nn.AvgPool2d", [2]), ("SPP", [128]),
        ("C2fPSA", [128]), ("A2C2f", [128, True, 1, True]),
    ]  # fmt: skip
    from ultralytics.nn import modules, tasks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "CBAM", modules.CBAM, raising=False)  # as users make it known
        network = lively({"nc": 3, "backbone": [[-1, 1, *row] for row in rows], "head": [[[-1], 1, "Detect", ["nc"]]]})
    assert_same(converted(save_checkpoint(tmp_path / "best.pt", network)), network)


def sppf_without_activation(network):
    network.model[9].cv1.act = nn.Identity()


def other_activations(network):
    choices = [nn.ReLU(), nn.LeakyReLU(0.3), nn.Mish(), nn.GELU("tanh"), nn.PReLU(init=0.4), nn.ELU(0.5)]
    for index, module in enumerate([module for module in network.modules() if isinstance(module, Conv)]):
        module.act = choices[index % len(choices)]
    measured(network)  # with SiLU's statistics the values grow, and their rounding errors with them


def other_eps(network):
    network.model[1].bn.eps = 0.05


def other_shortcuts(network):
    network.model[4].m[0].add, network.model[12].m[0].add = False, True


def other_sampling(network):
    network.model[10].mode, network.model[1].conv.padding_mode = "bilinear", "reflect"
    network.model[9].m = nn.MaxPool2d(3, 1, 1)


def head_of_yolo11(network):
    from ultralytics.nn.modules import Detect

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Detect, "legacy", False)
        head = Detect(3, ch=[level[0].conv.in_channels for level in network.model[-1].cv3])
    network.model[-1].cv3 = head.cv3.eval()
    for level in head.cv3:
        level[-1].weight.data *= 300


def fewer_channels(network):
    """As pruning by hand leaves it, with the widths in the attributes unchanged."""
    first, second = network.model[0], network.model[1].conv
    for tensor in (first.conv.weight, *first.bn.parameters(), first.bn.running_mean, first.bn.running_var):
        tensor.data = tensor.data[:5].clone()
    second.weight.data = second.weight.data[:, :5].clone()


def masked_weights(network):
    with torch.no_grad():
        torch.nn.utils.prune.l1_unstructured(network.model[3].conv, "weight", 0.5)


def profiled(network):
    for module in network.modules():
        module.register_buffer("total_ops", torch.zeros(1, dtype=torch.float64))


def another_yaml(network):
    network.yaml = table_of("11/yolo11")


@pytest.mark.parametrize(
    "edit",
    [
        sppf_without_activation, other_activations, other_eps, other_shortcuts, other_sampling, head_of_yolo11,
        fewer_channels, masked_weights, profiled, another_yaml,
    ],
)  # fmt: skip
def test_the_modules_say_what_the_network_is(tmp_path, edit):
    network = lively(narrow())
    edit(network)
    assert_same(converted(save_checkpoint(tmp_path / "best.pt", network)), network)


def test_a_head_that_was_fused_for_detection_without_nms_is_refused(tmp_path):
    network = lively(table_of("26/yolo26"))
    network.end2end = True
    assert network.fuse(verbose=False).model[-1].cv2 is None
    with pytest.raises(ModelError, match="without NMS"):
        converted(save_checkpoint(tmp_path / "best.pt", network))


def test_the_moving_average_is_preferred_and_a_bare_network_serves(tmp_path):
    network, other = lively(narrow()), lively(narrow())
    other_eps(other)
    assert_same(converted(save_checkpoint(tmp_path / "last.pt", network, model=other)), network)
    other.names = list(NAMES)
    torch.save(other, tmp_path / "bare.pt")
    model = converted(tmp_path / "bare.pt")
    assert_same(model, other)
    assert (model.class_names, model.image_size) == (NAMES, 640)


def test_the_image_size_is_rounded_as_ultralytics_rounds_it(tmp_path):
    path = save_checkpoint(tmp_path / "best.pt", lively(narrow()), train_args={"imgsz": [300, 500]})
    assert converted(path).image_size == 512


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    network = lively(narrow())
    for edit in (sppf_without_activation, other_eps, other_shortcuts, fewer_channels):
        edit(network)
    return save_checkpoint(tmp_path_factory.mktemp("unusual") / "best.pt", network), network


@pytest.mark.parametrize("backend", ["torch", "onnxruntime", "openvino"])
def test_every_back_end_gives_ultralytics_boxes(unusual, backend):
    from ultralytics import YOLO

    pytest.importorskip(backend)
    expected = YOLO(unusual[0]).predict(IMAGE, device="cpu", conf=0.3, max_det=20, verbose=False)[0].boxes
    options = {"device": "cpu", "precision": "fp32", "confidence": 0.3, "max_detections": 20}
    found = Detector.load(unusual[0], backend=backend, **options)(IMAGE)
    assert len(found) > 5 and found.class_ids.tolist() == expected.cls.tolist()
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.02)
    np.testing.assert_allclose(found.scores, expected.conf, atol=1e-4)


def test_a_head_without_the_coarsest_map_is_padded_as_ultralytics_pads_it(tmp_path):
    from ultralytics import YOLO

    table = narrow()
    table["head"][-1][0] = [15, 18]
    path, image = save_checkpoint(tmp_path / "best.pt", lively(table)), IMAGE[:108]
    expected = YOLO(path).predict(image, device="cpu", max_det=20, verbose=False)[0].boxes
    found = Detector.load(path, device="cpu", backend="torch", max_detections=20)(image)
    assert len(found) > 5
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.02)


def test_the_export_gives_ultralytics_output(unusual, tmp_path):
    command("export", "--model", unusual[0], "--frame-size", "192x128", "--out", tmp_path / "model.onnx")
    (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": as_input(IMAGE).numpy()})
    np.testing.assert_allclose(output[0].T, prediction(unusual[1]), atol=0.01, rtol=1e-4)


def test_training_starts_from_the_same_network_and_saves_it(unusual, tmp_path):
    start = load_network(open_model(unusual[0]))
    network, origin = starting_network(choose_architecture(Recipe(), start), ("crab", "étoile", "Fish", "ray"), start)
    assert "100% of the weights" in origin
    save_network(network, tmp_path / "best.safetensors", image_size=192, provenance={}, half=False)
    found, expected = prediction(load_network(open_model(tmp_path / "best.safetensors"))), prediction(unusual[1])
    np.testing.assert_allclose(found[:, [0, 1, 2, 3, 6, 5]], expected[:, [0, 1, 2, 3, 4, 6]], rtol=1e-4, atol=1e-4)
    assert found[:, 4].max() < 0.2


def test_training_from_a_fused_network_is_refused(tmp_path):
    start = converted(save_checkpoint(tmp_path / "best.pt", lively(narrow()).fuse(verbose=False)))
    with pytest.raises(ModelError, match="after fuse"):
        choose_architecture(Recipe(), load_network(start))


def test_a_conversion_that_release_0_1_cached_is_not_used(unusual):
    key = hashlib.sha256(unusual[0].read_bytes()).hexdigest(), 1
    store(key, ".safetensors", lambda path: shutil.copy(shipped_models()["yolov8n"], path))
    assert_same(open_model(unusual[0]), unusual[1])


def test_a_trained_checkpoint_detects_like_its_model_file(tmp_path, dive):
    network = DetectionModel("yolov8n.yaml", nc=4, verbose=False)
    network.load_state_dict(load_network(open_model("yolov8n")).state_dict())
    network.names = dict(enumerate(CLASSES))
    save_checkpoint(tmp_path / "best.pt", network, train_args={"imgsz": 640})
    ours, theirs = (Detector.load(name, backend="torch")(dive.image(0)) for name in ("yolov8n", tmp_path / "best.pt"))
    assert len(ours) > 3 and theirs.labels == ours.labels
    np.testing.assert_allclose(theirs.xyxy, ours.xyxy, atol=0.5)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced

    def __call__(self):
        pass


class Steps(list):
    pass


def test_no_pickled_code_runs(tmp_path):
    marker = tmp_path / "ran"
    calls = [Call(os.mkdir, str(marker)), Call(exec, f"open({str(marker)!r}, 'w')"), Call(torch.save, 1, str(marker))]
    for call, message in zip(calls, ["foreign code", "foreign code", "not an Ultralytics checkpoint"], strict=True):
        torch.save({"model": call}, tmp_path / "bad.pt")
        with pytest.raises(ModelError, match=message):
            open_model(tmp_path / "bad.pt")
    assert not marker.exists()


def test_what_is_no_part_of_the_network_is_neither_understood_nor_run(tmp_path):
    marker, network = tmp_path / "ran", lively(narrow())
    others = [
        Call(os.mkdir, str(marker)), Call(Call(getattr, Steps, "copy"), Steps()), Steps([1, 2]), np.arange(3),
        collections.defaultdict(list, a=[1]), collections.deque([1]), fractions.Fraction(1, 3), random.Random(0),
        torch.zeros(1).expand(9), torch.device("cpu"), {tmp_path},
    ]  # fmt: skip
    network.args, network.criterion = others, nn.BCEWithLogitsLoss()
    network.yaml["activation"] = f"open({str(marker)!r}, 'w')"
    path = save_checkpoint(tmp_path / "best.pt", network, train_args={"imgsz": 96, "augmentations": others})
    assert converted(path).image_size == 96
    assert_same(converted(path), network)
    assert not marker.exists()


class Gate(nn.Identity):
    pass


def doubled(_module, _inputs, output=None):
    return 2 * output


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda layers: setattr(layers[2].cv1, "act", Gate()), r"model\.2\.cv1\.act is foreign code .*Gate"),
        (lambda layers: setattr(layers[2], "attention", nn.Sigmoid()), r"model\.2 is not Ultralytics' C2f"),
        (lambda layers: setattr(layers[2], "gain", nn.Parameter(torch.ones(1))), r"model\.2\.gain"),
        (lambda layers: setattr(layers[2].cv1, "act", nn.Softmax(1)), "Softmax, which is not a stock layer"),
        (lambda layers: setattr(layers[2], "forward", doubled), "was replaced"),
        (lambda layers: setattr(layers[0], "forward", layers[0].forward_fuse), "was replaced"),
        (lambda layers: layers[2].register_forward_hook(doubled), "hook"),
        (lambda layers: layers[-1].dfl.conv.weight.mul_(1.1), "DFL"),
        (lambda layers: layers[-1].stride.mul_(2), "strides"),
        (lambda layers: setattr(layers[0], "conv", nn.Conv2d(1, 8, 3, 2, 1)), "1-channel"),
        (lambda layers: layers[0].bn.bias.data.fill_(torch.nan), "diverged"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_with_the_cause(tmp_path, unusual, edit, message):
    network = copy.deepcopy(unusual[1])
    edit(network.model)
    with pytest.raises(ModelError, match=message):
        converted(save_checkpoint(tmp_path / "best.pt", network))


def test_other_tasks_and_simulated_quantisation_are_refused(tmp_path, unusual):
    from ultralytics.nn.tasks import SegmentationModel

    with pytest.raises(ModelError, match="segmentation model"):
        converted(save_checkpoint(tmp_path / "seg.pt", SegmentationModel("yolov8n-seg.yaml", verbose=False)))
    with pytest.raises(ModelError, match="quantisation"):
        converted(save_checkpoint(tmp_path / "qat.pt", unusual[1], modelopt={"state": {}}))


def test_a_flipped_bit_in_the_weights_is_noticed(tmp_path, unusual):
    content = bytearray(unusual[0].read_bytes())
    with zipfile.ZipFile(unusual[0]) as archive:
        entry = max((entry for entry in archive.infolist() if "/data/" in entry.filename), key=lambda e: e.file_size)
    content[entry.header_offset + 1000] ^= 1
    (tmp_path / "best.pt").write_bytes(content)
    with pytest.raises(ModelError, match="damaged"):
        converted(tmp_path / "best.pt")
