"""The package as it is installed, away from the checkout."""

import csv
import ctypes
import errno
import os
import platform
import shutil
import struct
import subprocess
import sys
import sysconfig
from xml.etree import ElementTree

import pytest
from support import write_yolo
from vehicle_stand_in import copy_of_checkout

import uw_perception
from uw_perception.system.files import share_dir


def refuse_sockets():
    """A seccomp filter that fails every socket() call, in native code and child processes too."""
    socket_call = {"x86_64": 41, "aarch64": 198}[platform.machine()]
    load_call, jump_if_equal, give, fail_with, allow = 0x20, 0x15, 0x06, 0x00050000, 0x7FFF0000
    steps = [
        (load_call, 0, 0, 0),
        (jump_if_equal, 0, 1, socket_call),
        (give, 0, 0, fail_with | errno.EACCES),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, prctl = 38, 22, ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_the_package_has_one_version():
    assert ElementTree.parse(share_dir() / "package.xml").findtext("version") == uw_perception.__version__
    assert f"## {uw_perception.__version__}" in (share_dir() / "CHANGELOG.md").read_text()


def test_every_offline_command_from_a_wheel_with_sockets_refused(tmp_path, dive):
    pip, prefix = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "prefix"
    source = copy_of_checkout(tmp_path / "source")
    subprocess.run(
        [*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-index", "--no-deps", "--ignore-installed", "--prefix", prefix, wheel], check=True
    )
    shutil.rmtree(source)
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": prefix})
    environment = os.environ | {"PYTHONPATH": packages, "UW_PERCEPTION_CACHE": str(tmp_path / "cache")}

    def run(*words):
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, preexec_fn=refuse_sockets, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert run(sys.executable, "-c", "from uw_perception.system.files import *; print(share_dir())").startswith(
        str(prefix)
    )
    with pytest.raises(AssertionError, match="PermissionError"):
        run(sys.executable, "-c", "import socket; socket.socket()")

    write_yolo(tmp_path / "data", dive, range(0, 30, 5))
    assert [program.name for program in (prefix / "bin").iterdir()] == ["uw-perception"]
    for line in [
        "doctor",
        "export --frame-size 640x360",
        "export --out model.onnx",
        "make-bag data bag",
        "detect bag --out dive.mp4",
        "detect data --out boxes.csv",
        "evaluate bag --min-map50 0.6 --out scores",
        "survey dive.mp4 --min-frames 1 --out survey",
        "extract bag --count 2 --out to_label",
        "explain data/images/shot000.jpg",
        "train --data data --epochs 1 --image-size 96 --out run",
    ]:
        run(prefix / "bin/uw-perception", *line.split())
    assert len(list(csv.reader((tmp_path / "boxes.csv").read_text().splitlines()))) > 20
    assert all((tmp_path / folder / "report.html").exists() for folder in ("scores", "survey", "run"))


def test_symlink_install(tmp_path, dive):
    pytest.importorskip("colcon_core", reason="colcon is not installed")
    source = copy_of_checkout(tmp_path / "src/package")
    subprocess.run(
        [sys.executable, "-m", "colcon", "build", "--symlink-install"], cwd=tmp_path, check=True, timeout=200
    )

    def sourced(*words):
        script = 'source install/local_setup.bash; exec "$@"'
        return subprocess.check_output(["bash", "-c", script, "bash", *words], cwd=tmp_path, text=True)

    assert sourced(sys.executable, "-c", "from uw_perception.system.files import *; print(share_dir())").strip() == str(
        source
    )
    write_yolo(tmp_path / "data", dive, range(0, 30, 5))
    sourced("install/uw_perception/lib/uw_perception/evaluate", "data", "--min-map50", "0.6", "--out", "scores")
