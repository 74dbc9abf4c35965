"""Ultralytics' own layers. Importing it cuts torch and OpenCV down to one thread, which is undone here."""

import contextlib
import os
import sys

import cv2
import torch

_torch_threads, _opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
os.environ.setdefault("OMP_NUM_THREADS", str(_torch_threads))

with contextlib.redirect_stdout(sys.stderr):  # its first import prints a notice
    from ultralytics.nn.modules import SPPF, C2f, Conv, RepConv
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.torch_utils import initialize_weights

cv2.setNumThreads(_opencv_threads)

__all__ = ["SPPF", "C2f", "Conv", "DetectionModel", "RepConv", "initialize_weights"]
