import importlib.util

import onnx
import pytest
import torch
from support import MODELS, matched_share

from uw_perception import Detector
from uw_perception.networks.deploy import export_typed
from uw_perception.networks.model_file import open_model
from uw_perception.system.subprocesses import call_with_torch

# TensorRT for RTX has the same API, and builds with no GPU.
BUILDERS = ["tensorrt"] * torch.cuda.is_available() + ["tensorrt_rtx"]
BUILDER = next((name for name in BUILDERS if importlib.util.find_spec(name)), None)


@pytest.mark.parametrize("name", ["dsw-yolov8n", "yolov8-mu"])
def test_the_fp16_graph_keeps_coordinates_and_sums_in_fp32(tmp_path, name):
    export_typed(open_model(name), "fp16", (1, 96, 160), tmp_path / "network.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "network.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    exact = [node for node in graph.node if node.op_type in ("GridSample", "ReduceL2") or "simam/Reduce" in node.name]
    assert exact and {types[node.input[0]] for node in exact} == {onnx.TensorProto.FLOAT}
    assert {types[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}


@pytest.mark.skipif(BUILDER is None, reason="neither tensorrt with a GPU nor tensorrt-rtx is installed")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", MODELS)
def test_each_network_parses_and_builds(tmp_path, name):
    device = "cuda:0" if BUILDER == "tensorrt" else "cpu"
    arguments = (BUILDER, open_model(name), "fp16", device, (1, 384, 640), (BUILDER,), tmp_path / "engine")
    call_with_torch("uw_perception.inference.backends.tensorrt_gpu:build_engine", *arguments)
    assert (tmp_path / "engine").stat().st_size > 5e6


@pytest.mark.skipif(BUILDER != "tensorrt", reason="there is no NVIDIA GPU with TensorRT")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", MODELS)
def test_the_engine_agrees_with_torch(name, dive):
    detector, frames = Detector.load(name, device="cuda", backend="tensorrt"), [dive.image(i) for i in range(0, 30, 6)]
    detector.prepare((640, 360))
    assert detector.backend.problems == []
    expected = Detector.load(name, device="cpu", backend="torch").detect_batch(frames)
    assert matched_share(expected, [detector(frame) for frame in frames], iou=0.9) > 0.97
