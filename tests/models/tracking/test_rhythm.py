import pytest

from stillheart.models.tracking.rhythm import rhythm_of


@pytest.mark.parametrize("intervals_ms", [[1007, 2972], [1000, 2040, 2065]])
def test_missed_triggers_at_the_start_are_not_taken_for_a_slow_heart(intervals_ms):
    assert rhythm_of(intervals_ms, longest_ms=1330).beat_ms == pytest.approx(1000, rel=0.03)


def test_a_heart_that_has_really_slowed_is_read_as_it_is():
    assert rhythm_of([1500, 1520, 1480], longest_ms=1330).beat_ms == pytest.approx(1500)
