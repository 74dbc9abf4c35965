"""Score the real node: replay the source into it, and count what it drops as missed."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from uw_perception.core.errors import BackendError
from uw_perception.core.tile_setting import OFF, parse_tiles
from uw_perception.evaluation.runs import EvaluationPass, Run
from uw_perception.inference.postprocess import Thresholds
from uw_perception.messages.layouts import COMPRESSED_IMAGE
from uw_perception.networks.model_file import open_model
from uw_perception.ros.tools.harness import node_harness
from uw_perception.ros.tools.replay import paced
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.camera_messages import sent_size


class LiveNode:
    """`evaluate`'s way to the real node. Using it moves this process to a private ROS domain.

    `rate` is in hertz. None plays as recorded, and 0 waits for each answer, so that nothing is dropped.
    """

    def __init__(self, rate: float | None = None) -> None:
        self._rate = rate

    def __call__(self, parameters: Mapping[str, Any], pairing: EvaluationPass, merge: bool) -> Run:
        return _run_live(parameters, pairing, self._rate, merge)


def _run_live(parameters: Mapping[str, Any], pairing: EvaluationPass, rate: float | None, merge: bool) -> Run:
    """Play the frames into the node, and pair its answers with the labels.

    The node merges nothing, as mAP counts every box. Its repeats are marked here instead.
    """
    source, model = pairing.source, open_model(parameters["model"])
    pairing.expect(model.name, model.class_names)
    compressed = isinstance(source, BagCamera) and source.bag.topics[source.topic].type == COMPRESSED_IMAGE
    sent = []
    with node_harness({**parameters, "tracking": False, "merge": False}, compressed=compressed) as harness:
        messages = harness.after_warm_up(harness.player.messages(source, pairing.frames(unlabelled_too=True)))
        started = time.monotonic()
        for frame, (message, size_wh) in messages if rate == 0 else paced(messages, rate):
            stamp = harness.send(message)
            sent.append((frame.index, size_wh, sent_size(message), stamp))
            if rate == 0:
                harness.wait_for(stamp)
        seconds = time.monotonic() - started
        harness.wait_for(stamp)
    latencies = [1000 * harness.replies[stamp][0] for *_, stamp in sent if stamp in harness.replies]
    if not latencies:
        raise BackendError("The node answered no frame; its log above may say why.")
    answers = {stamp: found for stamp, (_, found) in harness.replies.items()}
    for index, size_wh, sent_wh, stamp in sent:
        found = answers[stamp].scaled(sent_wh, size_wh) if stamp in answers else None
        pairing.add(index, size_wh, found, merge=merge, raw=True)
    dropped = len(sent) - len(latencies)
    live = {
        "sent": len(sent),
        "rate_hz": max(len(sent) - (rate != 0), 1) / seconds,
        "dropped": dropped,
        "drop_rate": dropped / len(sent),
        "latency_median_ms": float(np.median(latencies)),
        "latency_p95_ms": float(np.percentile(latencies, 95)),
    }
    run = pairing.run(
        model.name,
        {"sha256": model.sha256, "live": live, "tiles": {"setting": parse_tiles(parameters.get("tiles", OFF))}},
    )
    if dropped:
        run.notes.append(f"With {model.name}, the node dropped {dropped} of {len(sent)} frames; {run.if_unanswered}.")
    if Thresholds().limit_reached(max(map(len, answers.values()))):
        run.notes.append(
            f"With {model.name}, some frames reached the node's max_detections, {Thresholds.max_detections} boxes, "
            "which may lower the scores. Without --live there is no limit."
        )
    return run
