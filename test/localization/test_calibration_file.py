import pytest
import yaml

from uw_perception.core.errors import ConfigError
from uw_perception.localization.calibration_file import read_calibration

MATRIX = [500, 0, 319.5, 0, 501, 179.5, 0, 0, 1]
FILE = {
    "image_width": 640,
    "image_height": 360,
    "camera_matrix": {"data": MATRIX},
    "distortion_coefficients": {"data": [-0.3, "1e-05", 0, 0, 0]},
}


def test_a_calibration_without_rectification(tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(FILE))
    info = read_calibration(f"file://{tmp_path}/a.yaml")
    assert (info.width, info.height, info.k.tolist(), info.d[1]) == (640, 360, MATRIX, 1e-5)
    assert info.p.tolist() == [500, 0, 319.5, 0, 0, 501, 179.5, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_width": -640, "image_height": -360}, "limit"),
        ({"camera_matrix": {"data": [0] * 9}}, "no calibration"),
        ({"camera_matrix": {}}, "has no data"),
        ({"distortion_model": "fov"}, "not supported"),
    ],
)
def test_a_calibration_that_cannot_be_used_is_refused(tmp_path, change, cause):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(FILE | change))
    with pytest.raises(ConfigError, match=cause):
        read_calibration(str(tmp_path / "a.yaml"))
