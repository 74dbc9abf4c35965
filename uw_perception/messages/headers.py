"""Time stamps as whole nanoseconds."""

from __future__ import annotations

from typing import Any

from uw_perception.messages.layouts import typestore

NANOSECONDS = 10**9


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * NANOSECONDS + int(header.stamp.nanosec)


def make_header(stamp: int, frame_id: str) -> Any:
    types = typestore().types
    return types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](*divmod(stamp, NANOSECONDS)), frame_id)
