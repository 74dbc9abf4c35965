"""Where a live stream is. No message here quotes an address that may hold a password."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from uw_perception.core.errors import ConfigError

UDP, RTSP, SDP, DEVICE = "udp", "rtsp", "sdp", "v4l2"
_KINDS = {"udp": UDP, "udp265": UDP, "rtp": UDP, "rtsp": RTSP}  # BlueOS writes udp265 for H.265
_DEVICE_OPTIONS = ("video_size", "framerate", "input_format")
_FORMS = "Write udp://0.0.0.0:PORT, rtsp://HOST/PATH, the path of an .sdp file, or /dev/videoN."
_ESCAPE = "In a password, write , / ? and # as %2C %2F %3F and %23."
_SECRETS = (
    (re.compile(r"(?<=://)\S+@"), "***@"),
    (re.compile(r"((?:pass|pwd|psw|token|key|auth|secret|cred)\w*=)[^&;\s]+", re.IGNORECASE), r"\1***"),
)


def without_secrets(text: str) -> str:
    """Text in whose addresses the user's name, password and tokens are starred out."""
    for pattern, stars in _SECRETS:
        text = pattern.sub(stars, text)
    return text


@dataclass(frozen=True)
class StreamAddress:
    """A checked entry of `video_urls`. As text, it is safe to log."""

    kind: str
    location: str = field(repr=False)
    host: str = ""
    port: int = 0
    options: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return without_secrets(self.location)

    @classmethod
    def parse(cls, text: str, name: str = "The address") -> StreamAddress:
        """Raises `ConfigError`, which speaks of the address by `name`."""
        if "://" not in text or text.startswith(("file://", "v4l2://")):
            return cls._local(os.path.expanduser(text.partition("://")[2] or text), name)
        try:
            parts = urlsplit(text)
            port = parts.port
        except ValueError:
            raise ConfigError(f"{name} has no valid host and port. {_ESCAPE}") from None
        kind = _KINDS.get(parts.scheme)
        if kind == UDP and port and not (parts.query or parts.path.strip("/")):
            return cls(UDP, text, parts.hostname or "0.0.0.0", port)
        if kind == RTSP and ("@" in parts.path + parts.query + parts.fragment or re.search(r"\s", text)):
            raise ConfigError(f"{name} has a space, or an @ after its host. {_ESCAPE} Write a space as %20.")
        if kind == RTSP and parts.hostname:
            return cls(RTSP, RTSP + text[len(RTSP) :], parts.hostname, port or 554)
        raise ConfigError(f"{name} is not a stream that can be opened. {_FORMS}")

    @classmethod
    def _local(cls, text: str, name: str) -> StreamAddress:
        if text.lower().endswith(".sdp") and "@" not in text.partition("/")[0]:
            return cls(SDP, os.path.abspath(text))
        path, _, query = text.partition("?")
        if not path.startswith("/dev/"):
            raise ConfigError(f"{name} is not a live stream. {_FORMS} A recording is played with source:= or `replay`.")
        options = tuple(parse_qsl(query, keep_blank_values=True))
        if any(key not in _DEVICE_OPTIONS for key, _ in options):
            raise ConfigError(f"{name} has an unknown option. A device takes {', '.join(_DEVICE_OPTIONS)}.")
        return cls(DEVICE, path, options=options)


def parse_addresses(texts: tuple[str, ...]) -> list[StreamAddress]:
    """The entries of `video_urls`."""
    return [StreamAddress.parse(text, f"Entry {number} of video_urls") for number, text in enumerate(texts, 1)]
