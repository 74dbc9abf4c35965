"""The thread that decodes every packet of a camera's video, however few of its frames are detected in."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from uw_perception.core.frames import Picture
from uw_perception.imaging.video_decoder import VideoDecoder, VideoPacket
from uw_perception.ros.node.diagnostics import WINDOW_SECONDS

MAX_BACKLOG_SECONDS = 1.0
_RELAPSE_SECONDS = 30.0


class DecodingThread:
    """Calls `on_frame(header, load, arrival)` for each frame.

    It decodes on one core, which holds no frame back. If it falls behind it skips to a key frame, and if that
    recurs it uses every core.
    """

    def __init__(self, on_frame: Callable[[Any, Callable[[int | None], Picture], float], None]) -> None:
        self._on_frame = on_frame
        self._decoder = VideoDecoder[tuple[Any, float]](parallel=False)
        self._queue: queue.SimpleQueue[tuple[VideoPacket | None, Any, float]] = queue.SimpleQueue()
        self._fed_at, self._stopping, self.overruns = -math.inf, False, 0
        self._thread = threading.Thread(target=self._work, name="uw-decode", daemon=True)
        self._thread.start()

    @property
    def damaged(self) -> int:
        return self._decoder.damaged

    def is_fed(self) -> bool:
        return time.monotonic() - self._fed_at < WINDOW_SECONDS

    def add(self, packet: VideoPacket, header: Any) -> None:
        self._fed_at = time.monotonic()
        self._queue.put((packet, header, self._fed_at))

    def mark_outage(self) -> None:
        self._queue.put((None, None, 0.0))

    def close(self) -> None:
        self._stopping = True
        self.mark_outage()
        self._thread.join()

    def _work(self) -> None:
        overrun_at = -math.inf
        while not self._stopping:
            packet, header, arrival = self._queue.get()
            if packet is None:
                self._decoder.restart()
            elif time.monotonic() - arrival > MAX_BACKLOG_SECONDS:
                self._decoder.parallel |= arrival - overrun_at < _RELAPSE_SECONDS  # once may be a passing load
                self.overruns, overrun_at = self.overruns + 1, time.monotonic()
                while not self._queue.empty():
                    self._queue.get()
                self._decoder.restart()
            else:
                for (own_header, own_arrival), frame in self._decoder.decode(packet, (header, arrival)):
                    self._on_frame(own_header, frame.load, own_arrival)
