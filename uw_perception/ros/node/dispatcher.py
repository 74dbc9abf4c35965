"""The active node's threads: from each camera's messages to its outputs, under a watchdog."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from uw_perception.core.defaults import FAULT_STATUS
from uw_perception.core.detections import Detections
from uw_perception.core.errors import FrameError
from uw_perception.core.frames import NANOSECONDS, Picture
from uw_perception.core.tile_setting import OFF
from uw_perception.messages.layouts import stamp_ns
from uw_perception.ros.node.camera import Camera
from uw_perception.ros.node.camera_input import CameraInput, Received
from uw_perception.ros.node.configuration import Configuration
from uw_perception.ros.node.diagnostics import CameraDiagnostics
from uw_perception.ros.node.subscription import FollowingSubscription

STALL_SECONDS = 3.0
FAILURES, FAILING_SECONDS = 10, 3.0


class Watchdog:
    """Ends the process when detection hangs or keeps failing.

    faulthandler's timer does the ending, since it fires even while a hung call holds the GIL.
    """

    def __init__(self, timeout: float, log_fatal: Callable[[str], object]) -> None:
        self._timeout, self._log_fatal = timeout, log_fatal
        self._busy_since: float | None = None
        self._failures, self._failing_since = 0, 0.0
        self._checked_at = time.monotonic()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Time the block, and count its failures."""
        self._busy_since = time.monotonic()
        try:
            yield
            self._failures = 0
        except FrameError:
            raise
        except Exception as error:
            self._failing_since = self._failing_since if self._failures else time.monotonic()
            self._failures += 1
            if self._failures >= FAILURES and time.monotonic() - self._failing_since > FAILING_SECONDS:
                self._log_fatal(
                    f"Detection has failed {self._failures} times in a row ({error!r:.300}); ending the process."
                )
                os._exit(FAULT_STATUS)  # a clean-up would touch the broken device
            raise
        finally:
            self._busy_since = None

    def check(self, answered_at: float = 0.0) -> str | None:
        """Restart the timer unless a frame is stuck, and describe a long stall. Call this about once a second.

        A frame of many tiles may take long, so a stall counts from when the network last answered.
        """
        since, now = self._busy_since, time.monotonic()
        since = None if since is None else max(since, answered_at)
        if since is None or since > self._checked_at:
            faulthandler.dump_traceback_later(self._timeout, exit=True)
        self._checked_at = now
        if since is not None and now - since > STALL_SECONDS:
            return f"The device has hung for {now - since:.0f} s; the process ends at {self._timeout:.0f} s."
        return None

    def stop(self) -> None:
        faulthandler.cancel_dump_traceback_later()


class LatestJobWorker:
    """A thread that does only the newest job of each key.

    A new job replaces its key's waiting one, and the key served longest ago goes next.

    In order of arrival, overload would always cost the same ones among synchronised cameras their frames.
    """

    def __init__(self, name: str) -> None:
        self._waiting: dict[Hashable, Callable[[], None]] = {}
        self._last_turn: dict[Hashable, int] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, key: Hashable, job: Callable[[], None]) -> bool:
        """Queue a job, which must not raise. Returns whether it displaced one."""
        with self._changed:
            displaced = key in self._waiting
            self._waiting[key] = job
            self._changed.notify()
        return displaced

    def stop(self) -> None:
        """Drop what is waiting, and wait for the job in hand."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        for turn in itertools.count(1):
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                if self._stopping:
                    return
                key = min(self._waiting, key=lambda one: self._last_turn.get(one, 0))
                job, self._last_turn[key] = self._waiting.pop(key), turn
            job()


class Dispatcher:
    """Carries each camera's messages to the threads that process and publish them.

    The executor's thread only queues frames. One thread detects for all cameras in turn; others do the rest.
    """

    def __init__(self, node: Node, configuration: Configuration, cameras: list[Camera]) -> None:
        self._log, self._configuration = node.get_logger(), configuration
        settings = configuration.serving
        self._inference, self._aside, self._building = map(LatestJobWorker, ("uw-inference", "uw-aside", "uw-shape"))
        self._newest: dict[Camera, Received] = {}
        self._watchdog = Watchdog(settings.hang_timeout, self._log.fatal)
        self._inputs: dict[Camera, CameraInput] = {}
        self._sensors: list[FollowingSubscription] = []
        self._logged: dict[Camera, str] = {}
        for camera in cameras:
            camera.health = CameraDiagnostics()
            on_frame = functools.partial(self._on_frame, camera)
            self._inputs[camera] = CameraInput(node, camera, settings.reliability, on_frame)
            if camera.outputs_3d:
                self._sensors += camera.outputs_3d.subscribe(
                    functools.partial(self._later, camera, camera.outputs_3d.publish_ready)
                )
        self.follow_publishers()

    def follow_publishers(self) -> None:
        for subscription in filter(None, [*(one.subscription for one in self._inputs.values()), *self._sensors]):
            subscription.follow_publishers()

    def close(self) -> None:
        """Unsubscribe, close the streams, and stop the threads."""
        for one in self._inputs.values():
            one.close()
            self._watchdog.check()  # a stream may take seconds to close
        for subscription in self._sensors:
            subscription.close()
        for worker in (self._building, self._inference, self._aside):
            worker.stop()
        self._watchdog.stop()

    def _on_frame(self, camera: Camera, frame: Received) -> None:
        self._newest[camera] = frame
        camera.health.received(frame.at)
        self._submit(self._inference, camera, self._detect, frame)

    def _submit(self, worker: LatestJobWorker, camera: Camera, work: Callable[..., None], *arguments: object) -> None:
        displaced = worker.submit(camera, functools.partial(self._guarded, camera, work, camera, *arguments))
        camera.health.counts["dropped"] += displaced

    def _detect(self, camera: Camera, frame: Received) -> None:
        processor = camera.follow_settings()
        picture = frame.load(processor.long_side)
        if len(self._inputs) > 1 and processor.detector.would_stall(picture.shape_wh):
            self._submit(self._building, camera, self._build, frame, picture.shape_wh)
            return
        with self._watchdog.watching():
            times_ns = stamp_ns(frame.header), round(frame.at * NANOSECONDS)
            detections = processor.process(picture, *times_ns, in_full=lambda: frame.load(None))
        camera.publish_detections(detections, frame.header)
        camera.health.processed(frame.at)
        self._hand_on(camera, frame, picture, detections)

    def _build(self, camera: Camera, frame: Received, size_wh: tuple[int, int]) -> None:
        """Prepare the detector for a new frame size, while the other cameras are served."""
        self._configuration.detector.build_aside(size_wh)
        if self._newest[camera] is frame:
            self._submit(self._inference, camera, self._detect, frame)
        else:
            camera.health.counts["dropped"] += 1

    def _hand_on(self, camera: Camera, frame: Received, picture: Picture, detections: Detections) -> None:
        camera.size_wh = picture.shape_wh
        if camera.health.counts["processed"] == 1:
            self._log.info(f"Publishing {camera.output_name}; the first frame has {len(detections)} detections.")
        if (tile := camera.processor.tile) and camera.processor.tiles.counts[tile] == 1:
            self._log.info(f"{camera.name} gets tiles of {tile} pixels.")
        if camera.outputs_3d:
            camera.outputs_3d.add(frame.header, picture.size_wh, detections)
            self._later(camera, camera.outputs_3d.publish_ready)
        if camera.pictures.is_due():
            self._later(camera, camera.pictures.publish, frame.header, frame.load, picture, detections)

    def _later(self, camera: Camera, work: Callable[..., None], *arguments: object) -> None:
        self._aside.submit(work, functools.partial(self._guarded, camera, work, *arguments))

    def _guarded(self, camera: Camera, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except Exception as error:  # whatever one frame does, the next must be served
            bad_frame = isinstance(error, FrameError)
            cause = f"Dropped a frame. {error}" if bad_frame else f"Detection failed: {error!r:.300}"
            if camera.health.failed("bad_frames" if bad_frame else "errors", cause):
                self._log.error(f"{camera.name}: {cause} Repeats are counted in /diagnostics, not logged.")

    def statuses(self, node_problems: Sequence[str]) -> Iterator[DiagnosticStatus]:
        """Yield each camera's status, log any new problem, and restart the watchdog's timer."""
        detector = self._configuration.detector
        model, backend, stall = detector.model, detector.backend, self._watchdog.check(detector.answered_at)
        for camera, source in self._inputs.items():
            if source.subscription:
                camera.health.listening_since = source.subscription.since
            details = {
                "repaired_stamps": str(camera.processor.timeline.repairs.total()),
                **{name: str(count) for name, count in source.counts().items()},
                "subscription": str(source.subscription or camera.plan.stream),
                "backend": str(backend),
                "model": model.name,
                "model_sha256": model.sha256,
                "image_size": str(detector.image_size),
                "tiles": str(camera.processor.tile or OFF),
                "loading": self._configuration.loading,
            }
            lasting = camera.outputs_3d.problems() if camera.outputs_3d else []
            passing = filter(None, [*source.problems(), camera.processor.limit_reached])
            status = camera.health.status(
                source.why_silent, [*node_problems, *backend.problems, *passing, *lasting], details
            )
            status.name, status.hardware_id = camera.name, backend.device
            if stall:
                status.level, status.message = DiagnosticStatus.ERROR, stall
            worry = stall or (status.message if camera.health.is_silent() else "; ".join(lasting))
            if worry and worry != self._logged.get(camera):
                self._log.warning(worry)
            self._logged[camera] = worry
            yield status
