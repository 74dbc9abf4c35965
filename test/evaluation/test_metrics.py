import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uw_perception import Detections, Detector
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.evaluation import coco_scorer
from uw_perception.evaluation.metrics import difference, draw_blocks, mean_ap, resampled_map, score
from uw_perception.evaluation.runs import SCORING, EvaluationPass, Run, ScoredFrame, run_model
from uw_perception.sources.any_source import open_source

NAMES = ("a", "b", "c")
NONE = Detections.of([], [], NAMES)


def frame(index, truth, found, crowds=NONE):
    return ScoredFrame(index, str(index), index, index * 10**9, (400, 400), truth, crowds, found)


def scored(frames):
    return score(Run("test", frames), confidence=0.25, timed=False)


def generated(seed, count=40):
    """Frames with near misses, wrong classes, tied scores, crowds, empty frames and over 100 detections."""
    rng, frames = np.random.default_rng(seed), []

    def random_boxes(number):
        corners = rng.uniform(0, 250, (number, 2))
        return np.hstack([corners, corners + rng.uniform(5, 150, (number, 2))])

    for index in range(count):
        xyxy = random_boxes(rng.integers(0, 8))
        class_ids = rng.integers(0, 3 - seed % 2, len(xyxy))
        copies, strays = rng.integers(0, max(1, len(xyxy)), 2 * len(xyxy)), 400 if index == 3 else rng.integers(4)
        near = xyxy[copies] + rng.uniform(-0.15, 0.15, (len(copies), 4)) * np.tile(
            xyxy[copies, 2:] - xyxy[copies, :2], 2
        )
        guessed = np.concatenate(
            [np.where(rng.random(len(copies)) < 0.9, class_ids[copies], 0), rng.integers(0, 3, strays)]
        )
        found = Detections.of(
            np.vstack([near, random_boxes(strays)]), guessed, NAMES, rng.random(len(guessed)).round(2 + seed % 3 * 3)
        )
        crowds = Detections.of(random_boxes(1), [0], NAMES) if index % 9 == 0 else NONE
        frames.append(frame(index, Detections.of(xyxy, class_ids, NAMES), found, crowds))
    return frames


def pycocotools_scores(frames, limit=100):
    def rows(part):
        for number, one in enumerate(frames):
            boxes = getattr(one, part)
            for ((x1, y1, x2, y2), confidence, _), class_id in zip(boxes, boxes.class_ids.tolist(), strict=True):
                box = {
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": int(part == "crowds"),
                }
                yield box | {"image_id": number, "category_id": class_id, "score": confidence}

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": number} for number in range(len(frames))],
            "categories": [{"id": number} for number in range(len(frames[0].truth.names))],
            "annotations": [row | {"id": number} for number, row in enumerate([*rows("truth"), *rows("crowds")], 1)],
        }
        truth.createIndex()
        evaluator = COCOeval(truth, truth.loadRes(list(rows("ranked"))), "bbox")
        evaluator.params.maxDets = [limit]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator


def assert_equals_pycocotools(frames, limit=100):
    """mAP must be COCO's at this limit on a class's boxes, and the figures at the confidence must know no limit."""
    scores, theirs = scored(frames), pycocotools_scores(frames, limit)
    ours, table = scores.summary, np.ma.masked_less(theirs.eval["precision"][..., -1], 0)

    def filled(values):
        return [-1 if value is None else value for value in values]

    np.testing.assert_allclose(
        filled([ours["map50"], ours["map50_95"], *ours["ap_by_size"].values()]),
        [table[0, ..., 0].mean(), *table.mean((0, 1, 2)).filled(-1)],
        atol=1e-6,
    )
    by_class = theirs.eval["precision"][..., 0, -1]
    np.testing.assert_allclose(filled(row["ap50"] for row in ours["classes"].values()), by_class[0].mean(0), atol=1e-6)
    np.testing.assert_allclose(
        filled(row["ap50_95"] for row in ours["classes"].values()), by_class.mean((0, 1)), atol=1e-6
    )
    theirs = pycocotools_scores([replace(one, found=one.published_above(0.25), limit=None) for one in frames], 10**9)
    hits, false = np.zeros((2, len(frames), len(ours["classes"])), int)
    for cell in theirs.evalImgs:
        if cell and cell["aRng"] == theirs.params.areaRng[0]:
            matched = cell["dtMatches"][0][~cell["dtIgnore"][0].astype(bool)] > 0
            place = cell["image_id"], cell["category_id"]
            hits[place], false[place] = matched.sum(), (~matched).sum()
    objects = np.array([len(one.truth) for one in frames])
    assert ours["precision"] == pytest.approx(hits.sum() / (hits + false).sum())
    assert ours["recall"] == pytest.approx(hits.sum() / objects.sum())
    assert (scores.false.tolist(), scores.misses.tolist()) == (false.sum(1).tolist(), (objects - hits.sum(1)).tolist())
    assert scores.confusion.diagonal()[:-1].tolist() == hits.sum(0).tolist()
    assert scores.confusion[:, :-1].sum(0).tolist() == (hits + false).sum(0).tolist()
    assert scores.confusion[:-1].sum() == objects.sum()


@pytest.mark.parametrize("seed", range(8))
def test_generated_cases_equal_pycocotools(seed):
    assert_equals_pycocotools(generated(seed, 40 if seed else 600))


def shoal(seed, objects):
    """A frame whose animals overlap, with second boxes, strays, tied scores and two crowd regions."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 25 * objects**0.5, (objects, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(15, 50, corners.shape)])
    truth = Detections.of(xyxy, rng.random(objects) < 0.2, NAMES)
    copies = truth[rng.integers(0, objects, 2 * objects)]
    class_ids = np.where(rng.random(len(copies)) < 0.9, copies.class_ids, 1)
    found = Detections.of(copies.xyxy + rng.normal(0, 3, (len(copies), 4)), class_ids, NAMES, copies.scores)
    found = replace(found, scores=rng.random(len(found), np.float32).round(1 + seed % 3 * 2))
    crowds = Detections.of([[0, 0, 150, 150], [100, 50, 300, 120]], [0, 1], NAMES)
    return frame(seed, truth, found[(found.xyxy[:, 2:] > found.xyxy[:, :2]).all(1)], crowds)


@pytest.mark.parametrize("seed", range(3))
def test_crowded_frames_equal_pycocotools_without_its_limit(seed):
    frames = [shoal(seed, 270), *generated(seed, 6), shoal(seed + 3, 120), replace(shoal(seed, 110), found=NONE)]
    assert_equals_pycocotools(frames, 10**9)
    assert scored(frames).summary["map_boxes_per_class"] is None
    (whole,) = resampled_map(coco_scorer.matches(frames), np.ones((1, 3)))
    np.testing.assert_allclose(whole, list(mean_ap(coco_scorer.precision_table(frames)).values()), atol=1e-9)


def test_the_fullest_label_gets_its_exact_scores():
    corners = 20.0 * np.stack(np.divmod(np.arange(10_500), 100), 1)
    grid = Detections.of(np.hstack([corners, corners + 16]), np.zeros(10_500), NAMES, np.linspace(0.9, 0.3, 10_500))
    result = scored([frame(0, grid[:10_000], grid[np.r_[:8900, 10_000:10_500]])])
    figures = [result.summary[key] for key in ("precision", "recall", "map50", "map50_95", "best_f1")]
    assert figures == pytest.approx([8900 / 9400, 0.89, 90 / 101, 90 / 101, 2 * 8900 / 18_900])
    assert result.confusion[[0, 0, 3], [0, 3, 0]].tolist() == [8900, 1100, 500]


def test_a_real_case_equals_pycocotools(data):
    truth = open_ground_truth(open_source(data / "labels/voc-ruie"))
    run = run_model(
        Detector.load(**SCORING),
        EvaluationPass(truth, ClassMatch(truth.names, {"urchin": "echinus"}, ["echinus"])),
    )
    assert_equals_pycocotools(run.frames)


def test_two_objects_and_one_detection():
    truth = Detections.of([[0, 0, 10, 10], [50, 50, 60, 60]], [0, 0], NAMES)
    summary = scored([frame(0, truth, truth[:1])]).summary
    assert summary["map50"] == pytest.approx(51 / 101)
    assert (summary["precision"], summary["recall"], summary["map50_interval"]) == (1, 0.5, None)
    assert summary["classes"]["a"]["too_few_boxes"] and summary["classes"]["b"]["ap50"] is None


def test_no_detections_at_all():
    summary = scored([frame(i, Detections.of([[0, 0, 9, 9]], [1], NAMES), NONE) for i in range(9)]).summary
    assert (summary["map50"], summary["map50_interval"], summary["precision"], summary["recall"]) == (
        0,
        [0, 0],
        None,
        0,
    )


def test_the_best_threshold_is_the_best():
    frames = generated(0)
    best = scored(frames).summary

    def f1(confidence):
        at = score(Run("test", frames), confidence=confidence, timed=False).summary
        return 2 * at["precision"] * at["recall"] / (at["precision"] + at["recall"])

    assert f1(best["best_f1_threshold"]) == pytest.approx(best["best_f1"])
    assert max(map(f1, np.linspace(0.005, 0.905, 10))) <= best["best_f1"] + 1e-9


def test_confusion_and_errors_by_frame():
    truth = Detections.of([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], [0, 0, 1], NAMES)
    found = Detections.of(
        [[0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10], [40, 0, 50, 10]], [1, 0, 2, 1], NAMES, [0.9, 0.8, 0.7, 0.1]
    )
    result = scored([frame(0, NONE, NONE), frame(1, truth, found)])
    assert result.confusion.tolist() == [[1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]
    assert (result.misses.tolist(), result.false.tolist()) == ([0, 2], [0, 2])


def test_a_resample_scores_as_those_blocks_repeated_would():
    frames, draws = generated(2), draw_blocks(8)[:4]
    for draw, result in zip(draws, resampled_map(coco_scorer.matches(frames), draws), strict=True):
        repeated = [one for index, one in enumerate(frames) for _ in range(int(draw[index // 5]))]
        np.testing.assert_allclose(result, list(mean_ap(coco_scorer.precision_table(repeated)).values()), atol=1e-9)


def test_repeating_frames_does_not_shrink_the_interval_as_new_ones_would():
    def width(frames):
        return np.ptp(scored(frames).summary["map50_interval"])

    few = generated(2, 25)
    assert width([one for one in few for _ in range(25)]) > 2.5 * width(generated(2, 625))


def test_a_difference_is_paired():
    frames = generated(2, 100)
    worse = [frame(one.index, one.truth, one.found[one.found.scores > 0.12], one.crowds) for one in frames]
    first = scored(frames)
    low, high = difference(first, scored(worse))["map50_interval"]
    assert low < high < 0 and high - low < np.ptp(first.summary["map50_interval"])
    assert difference(first, first)["map50_interval"] == [0, 0]
