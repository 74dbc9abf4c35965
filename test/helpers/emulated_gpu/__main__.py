import sys

import pytest

import emulated_gpu
from uw_perception.cli.main import main

emulated_gpu.install(pytest.MonkeyPatch())
status = main()
print(f"Replayed {next(emulated_gpu.replays)} graphs.")
sys.exit(status)
