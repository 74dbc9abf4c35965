"""The versions that scripts/setup chooses beside a system's own packages."""

import os
import subprocess
import sys
from pathlib import Path

import packaging
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from vehicle_stand_in import JETPACK_TORCH, JETPACK_TORCHVISION, ROOT, write_distribution


def listed(*names):
    lines = [line for name in names for line in (ROOT / "requirements" / name).read_text().splitlines()]
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def pins(major, **where):
    applying = [one for one in listed(f"constraints-numpy{major}.txt") if not one.marker or one.marker.evaluate(where)]
    assert len({one.name for one in applying}) == len(applying)
    return {one.name: str(one.specifier).removeprefix("==") for one in applying}


@pytest.fixture
def system(tmp_path):
    """The only packages that an empty environment sees."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "system").mkdir()
    (tmp_path / "system/packaging").symlink_to(Path(packaging.__file__).parent)
    return tmp_path / "system"


def choose(system, status=0):
    done = subprocess.run(
        [system.parent / "venv/bin/python", ROOT / "scripts/constraints.py"],
        env=os.environ | {"PYTHONPATH": str(system)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr if status else dict(line.split("==") for line in done.stdout.splitlines())


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("major", [1, 2])
def test_every_requirement_has_a_tested_version(major, python, processor):
    where = {"python_full_version": f"{python}.1", "platform_machine": processor, "sys_platform": "linux"}
    tested = pins(major, **where)
    assert tested["numpy"].startswith(f"{major}.")
    for one in listed("run.txt", "build.txt", "test.txt", "ros-tools.txt"):
        if not one.marker or one.marker.evaluate(where):
            version = tested.get(canonicalize_name(one.name))
            assert version and version in one.specifier, f"{one} is not pinned: run scripts/refresh-constraints"


def test_an_empty_system_gets_the_tested_versions(system):
    assert choose(system) == pins(2)


@pytest.mark.parametrize(("numpy", "major"), [("1.21.5", 1), ("1.26.4", 1), ("2.3.5", 2)])
def test_numpy_keeps_its_major_version_and_old_packages_are_passed_over(system, numpy, major):
    for name, version in {"numpy": numpy, "packaging": "21.3", "Pillow": "9.0.1", "mpmath": "0.0.0"}.items():
        write_distribution(system, name, version)
    assert choose(system) == pins(major)


def test_jetpacks_torch_is_kept_with_what_it_demands(system):
    write_distribution(system, "numpy", "1.21.5")
    write_distribution(system, "torch", JETPACK_TORCH, "jinja2", "SymPy==1.13.1", "tqdm==1; extra == 'other'")
    write_distribution(system, "torchvision", JETPACK_TORCHVISION, "torch", "pillow!=8.3.*,>=5.3.0")
    write_distribution(system, "sympy", "1.13.1", "mpmath<1.2")
    write_distribution(system, "empy", "3.3.4")
    expected = pins(1) | {"torch": JETPACK_TORCH, "torchvision": JETPACK_TORCHVISION, "empy": "3.3.4"}
    del expected["sympy"], expected["mpmath"]
    assert choose(system) == expected


def test_pip_may_choose_the_torchvision_and_cuda_of_a_released_torch(system):
    write_distribution(system, "torch", "2.11.0", "cuda-toolkit[cublas]==12.8.1")
    write_distribution(system, "cuda_toolkit", "12.8.1", "nvidia-cublas==12.8.*; extra == 'cublas'")
    chosen = choose(system)
    assert chosen["torch"] == "2.11.0"
    assert not {"torchvision", "cuda-toolkit", "nvidia-cublas"} & chosen.keys()


@pytest.mark.parametrize(
    ("torch", "torchvision_needs", "message"),
    [
        ("2.4.0a0+07cecf4168.nv24.5", "torch", "torch 2.4.0a0+07cecf4168.nv24.5 is too old"),
        (JETPACK_TORCH, None, "Ultralytics needs torchvision"),
        (JETPACK_TORCH, "torch==2.5.1", "torchvision needs torch==2.5.1"),
    ],
)
def test_an_unfit_torch_is_explained(system, torch, torchvision_needs, message):
    write_distribution(system, "torch", torch)
    if torchvision_needs:
        write_distribution(system, "torchvision", "0.20.1", torchvision_needs)
    assert message in choose(system, status=1)


def test_a_torch_from_an_earlier_setup_may_not_hide_the_vehicles(system):
    (own,) = system.parent.glob("venv/lib/*/site-packages")
    write_distribution(own, "torch", "2.9.1")
    assert choose(system) == pins(2)
    write_distribution(system, "torch", JETPACK_TORCH)
    assert f"hides this computer's {JETPACK_TORCH}" in choose(system, status=1)
