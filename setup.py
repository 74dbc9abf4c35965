import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

SOURCE = Path(__file__).resolve().parent  # --symlink-install runs a link to this file, in the build folder
SHARE = "share/uw_perception"


def requirements(name: str) -> list[str]:
    lines = (SOURCE / "requirements" / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


# Short names such as `replay` suit `ros2 run`, but must not land on the PATH. Only colcon runs these two commands.
for_pip = not {"install", "develop"} & set(sys.argv)
ROS_EXECUTABLES = ["detector", "replay", "view", "evaluate", "train"]

setup(
    name="uw_perception",
    version=ElementTree.parse(SOURCE / "package.xml").findtext("version"),
    description="Underwater object detection for ROS 2 with YOLOv8-MU and DSW-YOLOv8n",
    license="AGPL-3.0-only",
    python_requires=">=3.10,<3.15",  # ONNX Runtime has no build for 3.15
    packages=find_packages(include=["uw_perception*"]),
    package_data={"uw_perception": ["py.typed", "outputs/templates/*.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/uw_perception"]),
        (SHARE, ["package.xml"]),
        (f"{SHARE}/launch", glob("launch/*.launch.py")),
        (f"{SHARE}/config", glob("config/*.*")),
        (f"{SHARE}/models", glob("models/*.*")),
    ],
    install_requires=requirements("run"),
    extras_require={"test": requirements("test")},
    entry_points={
        "console_scripts": [
            "uw-perception = uw_perception.cli.main:main",
            *(f"{name} = uw_perception.cli.main:{name}" for name in ROS_EXECUTABLES if not for_pip),
        ]
    },
    zip_safe=False,
)
