"""Print the running environment's pip constraints: the tested versions, yielding to what the system has.

A vehicle keeps its own torch, what that torch demands, and numpy's major version.
"""

import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements"
OWN_PACKAGES = sysconfig.get_path("purelib")
SYSTEM_PACKAGES = [folder for folder in sys.path if not Path(folder).is_relative_to(sys.prefix)]
KEPT = ("torch", "torchvision", "empy")  # Humble's message generators fail with empy 4


class UnfitSystem(Exception):
    """The system's packages cannot be used as they are."""


def read(name: str) -> list[Requirement]:
    """The lines of a file in requirements/ that apply to this Python and processor."""
    lines = (REQUIREMENTS / name).read_text().splitlines()
    listed = [Requirement(line) for line in lines if line and not line.startswith("#")]
    return [one for one in listed if one.marker is None or one.marker.evaluate()]


def find(name: str, folders: list[str]) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name, path=folders)), None)


def demands(package: Requirement, seen: set[Requirement]) -> Iterator[Requirement]:
    """What one of the system's packages requires, directly or through others."""
    found = find(package.name, SYSTEM_PACKAGES)
    for demand in map(Requirement, (found and found.requires) or []):
        applies = demand.marker is None or any(demand.marker.evaluate({"extra": one}) for one in ("", *package.extras))
        if applies and demand not in seen:
            seen.add(demand)
            yield demand
            yield from demands(demand, seen)


def accepts(requirement: Requirement, version: str) -> bool:
    return requirement.specifier.contains(version, prereleases=True)


def check_torch(kept: dict[str, str]) -> None:
    """Say what is wrong, where pip would only report a conflict or search every release of torchvision."""
    torch = kept["torch"]
    needed = next(one for one in read("run.txt") if one.name == "torch")
    if not accepts(needed, torch):
        raise UnfitSystem(
            f"This computer's torch {torch} is too old: {needed} is needed. Install a newer torch and torchvision "
            "first; on a Jetson, NVIDIA's builds for JetPack 6.1 or later."
        )
    if (own := find("torch", [OWN_PACKAGES])) and own.version != torch:
        raise UnfitSystem(f"The torch {own.version} in {sys.prefix} hides this computer's {torch}. Delete that folder.")
    remedy = "Install the torchvision that was built for this torch; see docs/install.md."
    if "torchvision" not in kept and Version(torch).is_prerelease:
        raise UnfitSystem(
            f"Ultralytics needs torchvision, and pip has none for this computer's torch {torch}. {remedy}"
        )
    for demand in demands(Requirement("torchvision"), set()):
        if demand.name == "torch" and not accepts(demand, torch):
            raise UnfitSystem(f"This computer's torchvision needs {demand}, but its torch is {torch}. {remedy}")


def constraints() -> list[str]:
    kept = {name: found.version for name in KEPT if (found := find(name, SYSTEM_PACKAGES))}
    numpy = find("numpy", SYSTEM_PACKAGES)
    major = Version(numpy.version).major if numpy else 2
    tested = {one.name: next(iter(one.specifier)).version for one in read(f"constraints-numpy{major}.txt")}
    if "torch" in kept:
        check_torch(kept)
        del tested["torchvision"]  # each release fits one torch
    for name in kept:
        for demand in demands(Requirement(name), set()):
            demanded = canonicalize_name(demand.name)
            if demanded in tested and not accepts(demand, tested[demanded]):
                del tested[demanded]
    if numpy:
        tested.setdefault("numpy", f"{major}.*")
    return [f"{name}=={version}" for name, version in (tested | kept).items()]


if __name__ == "__main__":
    try:
        print("\n".join(constraints()))
    except UnfitSystem as error:
        sys.exit(f"error: {error}")
