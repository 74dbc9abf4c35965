"""A home folder that stands for a Jetson with JetPack 6.1: Python 3.10, Ubuntu 22.04's packages and a sourced ROS."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
JETPACK_TORCH = "2.5.0a0+872d972e41.nv24.8"
JETPACK_TORCHVISION = "0.20.0a0+afc54f7"
JETPACK_TORCH_NEEDS = ["filelock", "typing-extensions>=4.8.0", "networkx", "jinja2", "fsspec", "sympy==1.13.1"]
UBUNTU_PACKAGES = """
    catkin-pkg==1.0.0 certifi==2020.6.20 chardet==4.0.0 cycler==0.11.0 docutils==0.17.1 empy==3.3.4 idna==3.3
    importlib-metadata==4.6.4 jinja2==3.0.3 kiwisolver==1.3.2 lark==1.1.1 markupsafe==2.0.1 matplotlib==3.5.1
    more-itertools==8.10.0 numpy==1.21.5 packaging==21.3 pillow==9.0.1 protobuf==3.12.4 psutil==5.9.0 pyparsing==2.4.7
    python-dateutil==2.8.1 requests==2.25.1 setuptools==59.6.0 six==1.16.0 urllib3==1.26.5 wheel==0.37.1 zipp==1.0.0
""".split()  # noqa: SIM905


def copy_of_checkout(folder):
    litter = shutil.ignore_patterns(".*", "build", "install", "log", "wheelhouse", "uw_demo")
    shutil.copytree(ROOT, folder, ignore=litter)
    shutil.copy(ROOT / ".python-version", folder)
    return folder


def write_distribution(folder, name, version, *requirements):
    """Make a package look installed, with none of its code."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {one}" for one in requirements]
    (folder / f"{name}-{version}.dist-info").mkdir(parents=True)
    (folder / f"{name}-{version}.dist-info/METADATA").write_text("\n".join(lines) + "\n")


def find_python_3_10():
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [sys.executable, shutil.which("python3.10"), *pyenv.glob("versions/3.10*/bin/python3.10")]
    probe = "import ensurepip, sys; assert sys.version_info[:2] == (3, 10); print(sys.base_prefix)"
    for candidate in filter(None, candidates):
        done = subprocess.run([candidate, "-c", probe], capture_output=True, text=True)
        if done.returncode == 0:
            return Path(done.stdout.strip(), "bin/python3.10")
    return None


class Vehicle:
    """The system's packages lie in ~/.local, which an environment sees as it sees apt's. torch is metadata alone."""

    def __init__(self, home, python):
        self.home, self.python = home, python
        self.system = home / ".local/lib/python3.10/site-packages"
        self._ros = home / "ros"
        self._ros_packages = self._ros / "lib/python3.10/site-packages"

    def install_system(self):
        self._pip(self.python, "--target", self.system, *UBUNTU_PACKAGES)
        write_distribution(self.system, "PyYAML", "5.4.1")  # which has no wheel
        write_distribution(self.system, "torch", JETPACK_TORCH, *JETPACK_TORCH_NEEDS)
        write_distribution(self.system, "torchvision", JETPACK_TORCHVISION, "numpy", "torch", "pillow>=5.3.0")

    def install_ros(self):
        """Jazzy's wheels stand for Humble, which has none."""
        self.run(self.python, "-m", "venv", "--system-site-packages", "--without-pip", self._ros)
        self._pip(self._ros / "bin/python", "-r", ROOT / "requirements/ros.txt")
        self.run(self._ros / "bin/python", ROOT / "scripts/build_messages.py", PYTHONPATH=str(ROOT))

    def _pip(self, python, *words):
        self.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", *words)

    def environment(self):
        """This shell's settings for pip and DDS, with the vehicle's home, Python and ROS."""
        foreign = ("PYTHON", "UW_PERCEPTION", "COLCON", "VIRTUAL_ENV", "CMAKE")
        libraries = [self._ros / "lib", *self._ros_packages.glob("ros_*.libs")]
        return {
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
            "XDG_CONFIG_HOME": str(Path.home() / ".config"),
            **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            "HOME": str(self.home),
            "PYTHON": str(self.python),
            "ROS_DISTRO": "humble",
            "AMENT_PREFIX_PATH": str(self._ros),
            "PYTHONPATH": str(self._ros_packages),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            "UW_PERCEPTION_CACHE": str(self.home / "cache"),
        }

    def run(self, *words, **variables):
        done = subprocess.run(words, cwd=self.home, env=self.environment() | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout
