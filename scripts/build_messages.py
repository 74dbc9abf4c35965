"""Build the messages that have no wheel into the running environment, from the project's table of layouts."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from uw_perception.messages.layouts import LAYOUTS

PACKAGE_XML = """<package format="3">
  <name>{package}</name>
  <version>0.0.0</version>
  <description>Messages of {package} for uw_perception's demo and tests</description>
  <maintainer email="maintainers@uw-perception.invalid">uw_perception maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.20)
project({package})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces({package} {files} DEPENDENCIES geometry_msgs std_msgs)
ament_package()
"""


def forget_build_container(prefix: Path) -> None:
    """The wheels' CMake files name include folders of the machine that built them."""
    for export in prefix.glob("share/*/cmake/*.cmake"):
        pieces = export.read_text().split('"')
        if any(piece.startswith("/opt/python/") for piece in pieces):
            export.write_text('"'.join("" if piece.startswith("/opt/python/") else piece for piece in pieces))


def build(package: str) -> None:
    prefix = Path(sys.prefix)
    own = {name.partition("/")[2]: fields for name, fields in LAYOUTS.items() if name.startswith(f"{package}/")}
    texts = {f"{name}.msg": "\n".join(fields) + "\n" for name, fields in own.items()}
    stamp = prefix / f".{package}"
    if stamp.exists() and stamp.read_text() == repr(texts):
        return
    if not (shutil.which("c++") and shutil.which("make") and Path(sysconfig.get_path("include"), "Python.h").exists()):
        sys.exit(f"error: building {package} needs a compiler: sudo apt install build-essential python3-dev")
    print(f"Building {package}.", flush=True)
    forget_build_container(prefix)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "msg").mkdir()
        project = {
            "package.xml": PACKAGE_XML.format(package=package),
            "CMakeLists.txt": CMAKE_LISTS.format(package=package, files=" ".join(texts)),
        }
        for name, text in (texts | project).items():
            Path(folder, name).write_text(text)
        settings = {
            "CMAKE_PREFIX_PATH": prefix,
            "CMAKE_INSTALL_PREFIX": prefix,
            "Python3_EXECUTABLE": sys.executable,
            "BUILD_TESTING": "OFF",
        }
        configure = ["-S", ".", "-B", "build", *(f"-D{name}={value}" for name, value in settings.items())]
        for step in (configure, ["--build", "build", "--parallel", "4"], ["--install", "build"]):
            done = subprocess.run(
                ["cmake", *step], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            if done.returncode:
                sys.exit(f"{done.stdout[-4000:]}\nerror: building {package} failed.")
    stamp.write_text(repr(texts))


if __name__ == "__main__":
    for package in dict.fromkeys(name.partition("/")[0] for name in LAYOUTS):
        build(package)
