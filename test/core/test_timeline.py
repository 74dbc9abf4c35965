import numpy as np
import pytest

from uw_perception.core.timeline import Timeline

SECOND, START = 10**9, 1_700_000_000 * 10**9
PERIOD = SECOND // 30
TRUE = START + np.arange(300) * PERIOD
FRAME = np.arange(300)
FAULTS = {
    "zero": 0 * TRUE,
    "frozen": np.where((FRAME > 50) & (FRAME < 200), TRUE[50], TRUE),
    "each twice": TRUE[FRAME // 2 * 2],
    "whole seconds": TRUE // SECOND * SECOND,
    "one a second early": np.where(FRAME % 30 == 29, TRUE - PERIOD - 7_000_000, TRUE),
    "some zero": np.where(FRAME % 7 == 3, 0, TRUE),
    "one far back": np.where(FRAME == 100, TRUE - 50 * SECOND, TRUE),
    "one far ahead": np.where(FRAME == 100, TRUE + 50 * SECOND, TRUE),
    "a step back": TRUE - (FRAME >= 100) * 3600 * SECOND,
    "a small step back": TRUE - (FRAME >= 100) * SECOND // 4,
    "jitter": TRUE + np.random.default_rng(0).integers(-60_000_000, 60_000_000, 300),
}
FORWARD = {"a step forward": TRUE + (FRAME >= 100) * 2 * SECOND, "the clock is set late": np.where(FRAME < 5, 0, TRUE)}


def placed(stamps, arrivals=None):
    timeline, stamps = Timeline(), list(map(int, stamps))
    arrivals = [None] * len(stamps) if arrivals is None else list(map(int, arrivals))
    times = [timeline.place(*row) for row in zip(stamps, arrivals, [*stamps[1:], None], strict=True)]
    return np.array([time - times[0] for time in times], object), timeline


@pytest.mark.parametrize("seed", range(30))
def test_time_rises_whatever_the_stamps_and_arrivals(seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0, 1, -1, PERIOD, -PERIOD, SECOND, 10**15, -(10**15)], (2, 200))
    stamps, arrivals = (START + steps.cumsum(1)) * (rng.random((2, 200)) > 0.1)
    assert (np.diff(placed(stamps, arrivals if seed % 2 else None)[0]) > 0).all()


@pytest.mark.parametrize("seed", range(30))
def test_stamps_that_rise_are_kept_exactly(seed):
    rng = np.random.default_rng(seed)
    stamps = START + rng.choice([1000, PERIOD, 3 * PERIOD, 5 * SECOND, 600 * SECOND], 200).cumsum()
    arrivals = np.maximum.accumulate(stamps + rng.integers(0, 200_000_000, 200))
    times, timeline = placed(stamps, arrivals if seed % 2 else None)
    assert times.tolist() == (stamps - stamps[0]).tolist() and not timeline.repairs


@pytest.mark.parametrize("speed", [0.1, 10, 10_000])
@pytest.mark.parametrize("period", [PERIOD, 5 * SECOND])
def test_a_recording_may_be_played_or_converted_at_any_speed(speed, period):
    times, timeline = placed(START + FRAME * period, FRAME * period // speed)
    assert times.tolist() == (FRAME * period).tolist() and not timeline.repairs


@pytest.mark.parametrize(
    ("fault", "arrivals"),
    [(fault, arrivals) for fault in FAULTS for arrivals in (True, False)] + [(fault, True) for fault in FORWARD],
)
def test_faulty_stamps_stay_near_the_true_time(fault, arrivals):
    recorded = TRUE + np.random.default_rng(1).integers(0, 10_000_000, 300)
    times, timeline = placed((FAULTS | FORWARD)[fault], recorded if arrivals else None)
    assert np.abs(times - (TRUE - START)).max() < 0.3 * SECOND and timeline.repairs


def restarts(stamps):
    timeline = Timeline()
    return [
        index for index, stamp in enumerate(stamps) if timeline.place(int(stamp), index * PERIOD) and timeline.restarted
    ]


@pytest.mark.parametrize("start", [0, START])
@pytest.mark.parametrize("frames", [6, 300])
def test_a_loop_starts_again(start, frames):
    assert restarts(np.tile(start + np.arange(frames) * PERIOD, 3)) == [frames, 2 * frames]


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"one far back", "a step back"} | FORWARD.keys()))
def test_nothing_else_starts_again(fault):
    assert not restarts((FAULTS | FORWARD)[fault])
