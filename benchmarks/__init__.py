"""Side-by-side measurements; see docs/performance.md."""

import os

from uw_perception.system.host import OFFLINE

os.environ.update(OFFLINE)  # the peers import Ultralytics themselves
