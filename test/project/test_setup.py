"""The interpreter that scripts/setup chooses, on a PATH whose Pythons only claim their versions."""

import shutil
import subprocess
import sys

import pytest
from vehicle_stand_in import ROOT

TESTED = (ROOT / ".python-version").read_text().strip()
PRETENDER = """#!{python}
import sys
if sys.argv[1] == "--version":
    print("Python {version}")
elif sys.argv[1] == "-c":
    sys.version_info = tuple(map(int, "{version}.0".split(".")))
    exec(sys.argv[2])
else:
    sys.exit("Asked {version} for " + sys.argv[2])
"""


def setup(folder, pythons, **variables):
    """Run the script until it asks one of `pythons` to make the environment, and return its complaints."""
    for tool in ("bash", "dirname", "realpath"):
        (folder / tool).symlink_to(shutil.which(tool))
    for name, version in pythons.items():
        (folder / name).write_text(PRETENDER.format(python=sys.executable, version=version))
        (folder / name).chmod(0o755)
    environment = {"PATH": str(folder), "UW_PERCEPTION_VENV": str(folder / "venv"), **variables}
    return subprocess.run([ROOT / "scripts/setup"], env=environment, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("default", "variables", "chosen"),
    [("3.15", {}, TESTED), ("3.9", {}, TESTED), ("3.12", {}, "3.12"), ("3.15", {"PYTHON": "other"}, "3.10")],
)
def test_a_fit_python_makes_the_environment(tmp_path, default, variables, chosen):
    pythons = {"python3": default, f"python{TESTED}": TESTED, "other": "3.10"}
    assert f"Asked {chosen} for venv" in setup(tmp_path, pythons, **variables)


@pytest.mark.parametrize(
    ("pythons", "variables", "cause"),
    [
        ({}, {}, "python3 is missing"),
        ({"python3": "3.15"}, {}, "python3 is Python 3.15"),
        ({"python3": "3.15", f"python{TESTED}": TESTED}, {"ROS_DISTRO": "rolling"}, "python3 is Python 3.15"),
        ({"python3": "3.12", "other": "3.15"}, {"PYTHON": "other"}, "other is Python 3.15"),
    ],
)
def test_an_unfit_python_is_explained(tmp_path, pythons, variables, cause):
    complaint = setup(tmp_path, pythons, **variables)
    assert cause in complaint and "PYTHON=/path/to/python" in complaint
    assert "Asked" not in complaint
