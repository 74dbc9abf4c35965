import pytest
from support import write_yolo

from uw_perception.sources.synthetic import SyntheticDive


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Ten synthetic frames: enough to exercise the loop, and no model that anyone keeps."""
    return write_yolo(tmp_path_factory.mktemp("small"), SyntheticDive(400, (320, 180)), range(0, 400, 40))
