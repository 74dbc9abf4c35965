"""The one rule for what commands write, which docs/outputs.md states for users.

No output replaces or becomes an input. A folder's results are replaced whole or not at all, and only if its manifest
shows them to be ours and unchanged. Work goes to a place marked `partial` until it is complete.
"""

from __future__ import annotations

import contextlib
import fcntl
import fnmatch
import itertools
import json
import logging
import os
import shutil
import signal
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from uw_perception.core.errors import BackendError, ConfigError
from uw_perception.system.files import atomic_path, partial_name, sync

log = logging.getLogger(__name__)

Item = TypeVar("Item")

FORMAT_VERSION = 1
MANIFEST = "uw_perception.manifest"
PARTIAL = "partial"


@dataclass(frozen=True)
class Inputs:
    """What a command reads: these `files`, and any file with one of its endings that appears in one of `folders`."""

    files: Sequence[Path] = ()
    folders: Sequence[tuple[Path, tuple[str, ...]]] = ()

    def __or__(self, other: Inputs) -> Inputs:
        return Inputs([*self.files, *other.files], [*self.folders, *other.folders])

    def refuse_replacing(self, paths: Iterable[Path]) -> None:
        """Refuse to replace an input. Files are compared by identity, so no kind of link hides one."""
        doomed = {identity for path in paths if (identity := _identity(path))}
        for file in self.files if doomed else ():
            if _identity(file) in doomed:
                raise ConfigError(f"That would destroy the input {file}. Choose another place for the output.")

    def refuse_reading(self, names: Collection[str], places: Iterable[Path]) -> None:
        """Refuse to put files of these names into any of `places` from which they would be read."""
        identities = {identity for place in places if (identity := _identity(place))}
        for folder, suffixes in self.folders:
            if any(name.lower().endswith(suffixes) for name in names) and _identity(folder) in identities:
                raise ConfigError(
                    f"An output in {folder} would be read as input the next time, or could destroy the input. "
                    "Choose a place outside it."
                )


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


@dataclass(frozen=True)
class Manifest:
    """Which files in a folder a command wrote.

    Attributes:
        files: each one's checksum, or None for a file that is never replaced.
        is_dataset: whether the results are meant to be read as a source.
    """

    command: str
    files: Mapping[str, int | None] = field(default_factory=dict)
    partial: bool = False
    is_dataset: bool = False
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Path) -> Manifest | None:
        """A folder's manifest. One that is damaged, or from a later release, vouches for nothing and gives None."""
        try:
            manifest = cls(**json.loads((folder / MANIFEST).read_bytes()))
        except (OSError, RecursionError, TypeError, ValueError):
            return None
        return manifest if manifest.format_version == FORMAT_VERSION and isinstance(manifest.files, dict) else None

    def write(self, folder: Path) -> None:
        with atomic_path(folder / MANIFEST) as scratch:
            scratch.write_text(json.dumps(asdict(self), indent=1) + "\n")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _listed_files(folder: Path, manifest: Manifest | None) -> dict[str, Path]:
    """Those of a manifest's files that exist, and really lie in its folder."""
    paths = {name: folder / name for name in manifest.files} if manifest else {}
    return {name: path for name, path in paths.items() if os.path.isfile(path) and _is_direct(path, folder)}


def _is_direct(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and path.resolve() == path


def _all_files(folder: Path) -> dict[str, Path]:
    """Every file but manifests, partial results and what file managers leave."""
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        names += [name for name in folders if os.path.islink(Path(parent, name))]
        folders[:] = [name for name in folders if Path(parent, name) != folder / PARTIAL]
        paths = (Path(parent, name) for name in names if name not in (MANIFEST, ".DS_Store", "Thumbs.db"))
        found |= {path.relative_to(folder).as_posix(): path for path in paths}
    return found


def _writable(path: Path) -> Path:
    """`path` with its links followed."""
    real = Path(os.path.realpath(os.path.expanduser(path)))
    folder = next(place for place in (real, *real.parents) if os.path.lexists(place))
    folder = folder.parent if folder == real and not folder.is_dir() else folder
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ConfigError(f"{folder} is not a folder that you can write to.")
    return real


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder, and take away again what was made if it stays empty."""
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for place in missing:
                place.rmdir()


@contextlib.contextmanager
def locked_folder(path: Path) -> Iterator[Path]:
    """Make a folder for results, keep other runs out of it, and yield its real path."""
    folder = _writable(path)
    if folder.is_file():
        raise ConfigError(f"{path} is a file. Give a folder.")
    with _made(folder), contextlib.ExitStack() as stack:
        handle = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, handle)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another run is writing to {path}.") from None
        except OSError:
            log.debug("The file system of %s has no locks.", path)
        yield folder


class Output:
    """A run's way to its results. Write them to `path`, and take the work's items from `until_stopped`.

    `partial` says whether that left any out. The reason is raised again once what was done has been put away.
    """

    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self.path, self.partial = path, False
        self._cleanup = cleanup
        self._stop: BaseException | None = None
        self.has_started = False

    def _defer(self, number: signal.Signals) -> None:
        """Hold back the first exception from the signal's handler, which could land in the middle of a write."""
        handler = signal.getsignal(number)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return

        def deferring(*arguments: Any) -> None:
            try:
                handler(*arguments)
            except (KeyboardInterrupt, SystemExit) as stop:
                if self._stop is not None:
                    raise
                self._stop = stop

        signal.signal(number, deferring)
        self._cleanup.callback(lambda: signal.getsignal(number) is deferring and signal.signal(number, handler))

    def until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items` until Ctrl-C, or a failure of the device or a disk. Before the first item, those raise."""
        try:
            for item in items:
                if self._stop is not None:
                    self.partial = True
                    return
                if not self.has_started:
                    self.has_started = True
                    self._defer(signal.SIGINT)
                    self._defer(signal.SIGTERM)
                yield item
        except (BackendError, OSError) as error:
            if not self.has_started:
                raise
            self.stop(error)

    def stop(self, reason: BaseException) -> None:
        """Leave the results marked as partial."""
        self._stop, self.partial = self._stop or reason, True

    def notes(self, frames: int) -> list[str]:
        """What a report must say if it is partial."""
        return [f"These results are partial: the run was stopped early. They cover {frames} frames."] * self.partial

    def raise_if_stopped(self) -> None:
        if self._stop is not None:
            raise self._stop


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Output]:
    """Work in `path`, which is removed after an error and stays if the work is partial."""
    with contextlib.ExitStack() as cleanup:
        output = Output(path, cleanup)
        try:
            yield output
        except BaseException as error:
            if isinstance(error, Exception) or not output.has_started:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                path.unlink(missing_ok=True)
            output.raise_if_stopped()
            raise
        if output.partial:
            log.warning("The run was stopped early. Its partial results are in %s.", path)
    output.raise_if_stopped()


@contextlib.contextmanager
def no_output() -> Iterator[Output]:
    """An `Output` for a run that writes nothing."""
    with contextlib.ExitStack() as cleanup:
        output = Output(Path(os.devnull), cleanup)
        try:
            yield output
        finally:
            output.raise_if_stopped()


@contextlib.contextmanager
def file_output(path: Path, inputs: Inputs, *, overwrite: bool) -> Iterator[Output]:
    """An `Output` for a single file.

    Until it is complete it has a name such as `dive.partial.csv`, which replaces no other file.
    """
    target = _writable(path)
    inputs.refuse_replacing([target])
    inputs.refuse_reading([target.name], [*target.parents, *Path(os.path.abspath(path)).parents])
    if target.exists() and not target.is_file():
        raise ConfigError(f"{path} is not a file. Choose another name.")
    if target.exists() and target.stat().st_size and not overwrite:
        raise ConfigError(f"{path} exists. Choose another name, or add --overwrite.")
    with _made(target.parent):
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (scratch := partial_name(target.with_suffix(path.suffix), number)).touch(exist_ok=False)
                break
        with _staged(scratch) as output:
            yield output
            if not output.partial:
                sync(scratch)
                scratch.replace(target)


@dataclass(frozen=True)
class ResultSet:
    """The files that a command puts into a folder.

    Attributes:
        names: their names or patterns. Another's file of such a name is in the way.
        exclusive: whether any other file is in the way.
    """

    command: str
    names: tuple[str, ...]
    exclusive: bool = False
    is_dataset: bool = False

    def _manifest(self, files: Mapping[str, int | None], *, partial: bool) -> Manifest:
        return Manifest(self.command, files, partial, self.is_dataset)

    def _earlier(self, folder: Path, *, exclusive: bool) -> dict[str, Path]:
        """The earlier results in `folder`, provided that replacing them loses nothing else."""
        manifest = Manifest.read(folder)
        if manifest and manifest.command != self.command:
            raise ConfigError(
                f"{folder} holds another command's results, of `{manifest.command}`. Choose another folder."
            )
        ours = _listed_files(folder, manifest)
        if exclusive:
            present = list(_all_files(folder))
        else:
            names = os.listdir(folder)
            present = [name for name in names if any(fnmatch.fnmatch(name.lower(), one) for one in self.names)]
        if others := sorted(set(present).difference(ours)):
            raise ConfigError(
                f"{folder / others[0]} is in the way, and is not known to be from `{self.command}`. "
                "Choose another folder, or move that file."
            )
        for name, path in ours.items():
            if manifest and _checksum(path) != manifest.files[name]:
                raise ConfigError(f"{path} has been changed since it was written. Choose another folder, or move it.")
        return ours

    def _clear_partial(self, staging: Path, inputs: Inputs) -> None:
        if not os.path.lexists(staging):
            return
        manifest = Manifest.read(staging)
        if staging.is_symlink() or not manifest or manifest.command != self.command:
            raise ConfigError(f"{staging} is in the way, and is not known to be from `{self.command}`. Move it.")
        if manifest.files:  # a run that was killed has listed none
            self._earlier(staging, exclusive=True)
        inputs.refuse_replacing(_all_files(staging).values())
        shutil.rmtree(staging)

    def _replace(self, folder: Path, staging: Path, files: Mapping[str, int | None]) -> None:
        """Put the staged files in the place of the earlier results.

        All that needs space is done first, and the old files are gone before a new one arrives.
        """
        earlier = self._earlier(folder, exclusive=self.exclusive)
        if earlier:
            for name in files:
                sync(staging / name)
        self._manifest(files, partial=False).write(staging)
        listed = (Manifest.read(folder) or Manifest(self.command)).files
        self._manifest({**listed, **files}, partial=True).write(folder)
        for path in earlier.values():
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)  # it stops at `folder`, which holds the manifest
        for name in (*files, MANIFEST):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
        shutil.rmtree(staging)

    @contextlib.contextmanager
    def output(self, path: Path, inputs: Inputs, *, overwrite: bool) -> Iterator[Output]:
        """An `Output` for the folder `path`. Until the results are complete, they are in its subfolder `partial`."""
        with locked_folder(path) as folder:
            # Sources pass over the results that a manifest lists, unless those are a dataset.
            inputs.refuse_reading(self.names, [folder, *(folder.parents if self.is_dataset else ())])
            earlier, staging = self._earlier(folder, exclusive=self.exclusive), folder / PARTIAL
            inputs.refuse_replacing(earlier.values())
            if earlier and not overwrite:
                raise ConfigError(f"{path} holds earlier results. Choose another folder, or add --overwrite.")
            self._clear_partial(staging, inputs)
            staging.mkdir()
            with _staged(staging) as output:
                self._manifest({}, partial=True).write(staging)
                yield output
                files = {name: _checksum(file) for name, file in _all_files(staging).items()}
                self._manifest(files, partial=True).write(staging)
                if not output.partial:
                    try:
                        self._replace(folder, staging, files)
                    except (ConfigError, OSError) as error:  # the work is kept
                        output.stop(error)


def results_to_pass_over(folder: Path, *, named: bool) -> Collection[str]:
    """The names in `folder` that a search for inputs must skip. `named` says that the user gave this very folder."""
    manifest = Manifest.read(folder)
    if manifest is None or named:
        return ()
    if manifest.partial:
        return os.listdir(folder) if folder.name == PARTIAL else manifest.files
    return () if manifest.is_dataset else manifest.files
