"""Count the tiles that a source's pictures got, and say so."""

from __future__ import annotations

import collections
from typing import Any

from uw_perception.core.tile_setting import AUTO


class TileTally:
    """How many of the pictures that were large enough for tiles got each size, under the key None for no tiles."""

    def __init__(self) -> None:
        self.counts = collections.Counter[int | None]()

    def as_metrics(self, setting: str) -> dict[str, Any]:
        """The entry `tiles` of `metrics.json`."""
        sizes = {str(tile): self.counts[tile] for tile in sorted(filter(None, self.counts))}
        return {"setting": setting, "frames_by_size": sizes, "large_frames_seen_whole": self.counts[None]}

    def sentences(self, setting: str) -> list[str]:
        """What to tell the user: one sentence, or none if no picture was large enough for tiles."""
        choices = [
            f"{f'tiles of {tile} pixels' if tile else 'no tiles'} for {count:,} large picture{'s' * (count != 1)}"
            for tile, count in self.counts.most_common()
        ]
        return [f"--tiles {setting} {'chose' if setting == AUTO else 'gave'} {', '.join(choices)}."] * bool(choices)
