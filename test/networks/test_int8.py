import os
import subprocess
import sys

import pytest
import torch

from uw_perception.networks.deploy import _export
from uw_perception.networks.int8 import Int8Conv
from uw_perception.system.hardware import cpu_features

RUN_ON_ONES = """
import sys, numpy
from uw_perception.inference.backends.openvino_cpu import openvino
compiled = openvino.Core().compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
print(compiled(numpy.ones(compiled.input().shape, "float32"))[0].mean())
"""


@pytest.mark.skipif("avx2" not in cpu_features(), reason="this processor does not run int8")
@pytest.mark.parametrize("weight", [1, -1])
def test_the_largest_sums_do_not_overflow_without_vnni(tmp_path, weight):
    conv = torch.nn.Conv2d(32, 32, 3, bias=False).requires_grad_(False)
    conv.weight.fill_(weight)
    _export(Int8Conv(conv, 0, 1), torch.ones(1, 32, 8, 8), tmp_path / "conv.onnx", ["x", "y"])
    total = subprocess.check_output(
        [sys.executable, "-c", RUN_ON_ONES, tmp_path / "conv.onnx"], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    assert float(total) == pytest.approx(weight * 32 * 3 * 3, rel=1e-3)
