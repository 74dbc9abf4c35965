"""Print pip constraints that keep what a robot depends on: its own torch, and numpy's major version."""

from importlib import metadata


def installed(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


for package in ("torch", "torchvision"):
    if version := installed(package):
        print(f"{package}=={version}")
if version := installed("numpy"):
    print(f"numpy<{int(version.partition('.')[0]) + 1}")
