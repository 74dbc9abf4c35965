"""As a library, the package leaves the program that hosts it alone."""

import os
import subprocess
import sys

import pytest

from uw_perception.system.host import OFFLINE


def printed(code, **environment):
    clean = {name: value for name, value in os.environ.items() if name not in OFFLINE}
    done = subprocess.run(
        [sys.executable, "-c", code], env=clean | environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


SETTINGS = """
import os, signal, sys, cv2, numpy, PIL.Image, torch, torch._dynamo
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print("NETWORK"))
def settings():
    libraries = cv2.getNumThreads(), torch.get_num_threads(), PIL.Image.open, torch.save, cv2.imread
    printing = numpy.get_printoptions(), str(torch.rand(9, generator=torch.Generator().manual_seed(0)))
    return dict(os.environ), libraries, printing, signal.getsignal(signal.SIGINT)
before = settings()
import uw_perception, uw_perception.evaluation, uw_perception.labelling, uw_perception.survey, uw_perception.training
for backend in ("auto", "onnxruntime", "torch"):
    uw_perception.Detector.load(device="cpu", backend=backend)(numpy.zeros((32, 640, 3), "uint8"))
import ultralytics.utils
print(settings() == before or (settings(), before), ultralytics.utils.ONLINE, ultralytics.utils.AUTOINSTALL)
"""


def test_the_environment_and_the_libraries_settings_stay_and_telemetry_is_off():
    assert printed(SETTINGS, YOLO_AUTOINSTALL="true") == ["True", "False", "False"]


def test_openvino_keeps_its_converter_and_loads_no_telemetry():
    pytest.importorskip("openvino")
    code = "import sys, uw_perception; uw_perception.Detector.load(device='cpu'); import openvino\n"
    code += "print(callable(openvino.convert_model), 'openvino_telemetry' in sys.modules)"
    assert printed(code) == ["True", "False"]


FORKING = """
import multiprocessing, os, sys
from uw_perception import Detector
from uw_perception.sources.synthetic import SyntheticDive
def load(): return Detector.load(device="cpu", backend=os.environ["BACKEND"])
detector, image = load(), SyntheticDive(1, (640, 360)).image(0)
def boxes(fresh): return [list(found) for found in (load() if fresh else detector).detect_batch([image] * 2)]
expected = boxes(False)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(boxes, [False, True]) == [expected] * 2, len(expected[0]) > 3, flush=True)
if not (child := os.fork()):
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), boxes(False) == expected)
"""


@pytest.mark.parametrize("backend", ["auto", "onnxruntime", "torch"])
def test_a_forked_child_detects_the_same_and_exits(backend):
    assert printed(FORKING, BACKEND=backend) == ["True", "True", "7", "True"]
