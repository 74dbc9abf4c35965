"""Ultralytics' own layers. Importing it changes settings of the whole process, which is undone here."""

import contextlib
import os
import sys

import cv2
import numpy as np
import PIL.Image
import torch

from uw_perception.system.host import offline_imports

_opencv_threads, _open_image, _save = cv2.getNumThreads(), PIL.Image.open, torch.save
_print_options = dict(vars(torch._tensor_str.PRINT_OPTS))

with offline_imports(), np.printoptions(), contextlib.redirect_stdout(sys.stderr):  # its first import prints a notice
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or it would choose 1
    from ultralytics.nn.modules import SPPF, C2f, Conv, Detect, RepConv, block, conv
    from ultralytics.nn.tasks import BaseModel, DetectionModel, parse_model
    from ultralytics.utils.torch_utils import initialize_weights

cv2.setNumThreads(_opencv_threads)
PIL.Image.open, torch.save = _open_image, _save
torch.set_printoptions(**_print_options)

__all__ = [
    "SPPF",
    "BaseModel",
    "C2f",
    "Conv",
    "Detect",
    "DetectionModel",
    "RepConv",
    "block",
    "conv",
    "initialize_weights",
    "parse_model",
]
