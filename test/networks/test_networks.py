import copy
import json

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from support import MODELS
from torch import nn

from uw_perception import Detector
from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import checked, load_architecture, named_architectures
from uw_perception.networks.blocks.deformable import DeformableConv
from uw_perception.networks.blocks.gathered import GatheredDeformableConv
from uw_perception.networks.blocks.lark import LarK, ResponseGain
from uw_perception.networks.blocks.pooling import SimAM
from uw_perception.networks.blocks.swin import SwinLayer
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import Network, load_network, save_network


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "classes", "parameters", "fused"),
    [
        ("yolov8n", 5, 3_011_823, 3_006_623),
        ("yolov8-mu", 5, 5_676_051, 5_575_555),
        ("dsw-yolov8n", 5, 3_136_401, 3_131_201),
        ("yolov8n", 8, 3_012_408, 3_007_208),
        ("dsw-yolov8n", 8, 3_136_986, 3_131_786),
        ("yolov8-mu", 4, 5_675_664, None),
        ("yolov8-mu-s", 5, 21_639_239, None),
        ("lark-middle", 5, 3_218_767, None),
        ("lark-last", 5, 3_185_455, None),
        ("swin-last", 5, 2_915_571, None),
        ("swin-middle", 5, 3_080_187, None),
        ("fusion-all", 5, 3_946_543, None),
        ("fusion-last", 5, 2_688_367, None),
        ("sppfcspc-ema", 5, 4_630_639, None),
    ],
)
def test_parameter_counts(name, classes, parameters, fused):
    network = Network(load_architecture(name), "abcdefgh"[:classes])
    assert count(network) == parameters
    assert fused in (None, count(network.fuse()))


@pytest.mark.parametrize("name", named_architectures())
@torch.no_grad()
def test_fusing_preserves_outputs(name):
    torch.manual_seed(0)
    network = Network(load_architecture(name), "abc").eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor, low, high in [
                (module.running_mean, -0.2, 0.2),
                (module.running_var, 0.3, 1),
                (module.weight, 0.7, 1.3),
                (module.bias, -0.2, 0.2),
            ]:
                tensor.uniform_(low, high)
        if isinstance(module, LarK):
            for tensor in (module.scale, module.grn_gamma, module.grn_beta):
                tensor.normal_(0, 0.5)
        if isinstance(module, DeformableConv):
            module.offset.weight.normal_(0, 0.05)
    images = torch.rand(2, 3, 96, 160)
    before = network(images)[1]
    assert not network.is_fused()
    after = network.fuse().fuse()(images)[1]
    assert network.is_fused()
    for part in ("boxes", "scores"):
        torch.testing.assert_close(after[part], before[part], atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(6))
@torch.no_grad()
def test_both_deformable_forms_equal_torchvision(seed):
    torch.manual_seed(seed)
    layer = DeformableConv(6, 5).eval()
    layer.offset.weight.normal_(0, 0.1 * (seed + 1))  # many samples fall outside the map
    layer.conv.bias = nn.Parameter(torch.randn(5))
    x = torch.randn(2, 6, *torch.randint(1, 12, (2,)).tolist())
    offsets, masks = layer.offset(x).split([18, 9], 1)
    expected = torchvision.ops.deform_conv2d(
        x, offsets, layer.conv.weight, layer.conv.bias, padding=1, mask=masks.sigmoid()
    )
    torch.testing.assert_close(layer.deform(x), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(GatheredDeformableConv(copy.deepcopy(layer))(x), layer.act(expected), atol=1e-5, rtol=0)


def test_a_fresh_deformable_convolution_is_half_an_ordinary_one():
    layer, x = DeformableConv(4, 4), torch.randn(1, 4, 7, 9)
    torch.testing.assert_close(layer.deform(x), layer.conv(x) / 2)


def test_simam_values():
    result = SimAM()(torch.tensor([[[[1.0, 2], [3, 6]]]]))
    torch.testing.assert_close(result.flatten(), torch.tensor([0.6713, 1.2699, 1.8674, 4.3652]), atol=1e-4, rtol=0)
    assert SimAM()(torch.ones(1, 2, 1, 1)).isfinite().all()


def test_sums_that_overflow_fp16_stay_exact():
    x = torch.randn(1, 4, 80, 80) * 2000
    for layer in (SimAM(), lambda values: ResponseGain()(values, torch.ones(4))):
        torch.testing.assert_close(layer(x.half()).float(), layer(x.half().float()), rtol=2e-3, atol=1e-3)


def test_shifted_windows_do_not_join_opposite_edges():
    x = torch.randn(1, 32, 16, 16, requires_grad=True)
    SwinLayer(32, shifted=True)(x)[0, 0, 0, 0].backward()
    assert (x.grad[0].abs().sum(0) > 1e-12).nonzero().amax(0).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": "x"}, "Unknown size"),
        ({"blocks": {4: "lurk"}}, "Unknown block"),
        ({"blocks": {9: "lark"}}, "fits in layers"),
        ({"block": {}}, "only the keys"),
    ],
)
def test_bad_architectures_are_explained(config, message):
    with pytest.raises(ModelError, match=message):
        checked(config)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
@pytest.mark.parametrize("name", MODELS)
def test_the_reference_weights_reproduce_their_detections(data, name, backend, tmp_path):
    network = load_network(open_model(name))
    weights = safetensors.torch.load_file(data.parent / f"weights/{name}.safetensors")
    if name == "dsw-yolov8n":  # there SimAM is layer 10, and the box loss has a tensor too
        parts = ((key.split(".", 2), tensor) for key, tensor in weights.items() if key.startswith("model."))
        weights = {f"model.{int(layer) - (int(layer) > 10)}.{rest}": tensor for (_, layer, rest), tensor in parts}
    network.load_state_dict(weights)
    save_network(network, tmp_path / "reference.safetensors", image_size=640, provenance={})
    detector = Detector.load(tmp_path / "reference.safetensors", device="cpu", backend=backend)
    for file, boxes in json.loads((data.parent / "weights/expected-detections.json").read_text())[name].items():
        image = cv2.imread(str(data / "urpc2020/images/valid" / file))
        found = detector(image)
        assert found.labels == [box["label"] for box in boxes]
        clipped = np.reshape([box["xyxy"] for box in boxes], (-1, 4)).clip(0, image.shape[1::-1] * 2)
        np.testing.assert_allclose(found.xyxy, clipped, atol=0.02)
        np.testing.assert_allclose(found.scores, [box["score"] for box in boxes], atol=2e-4)
