import threading
import time

import pytest

from ppl_models import concurrency
from ppl_models.concurrency import side_by_side, unlocked


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(concurrency, "thread_count", lambda jobs: 2)


def test_jobs_overlap_only_where_they_give_up_the_lock():
    meeting, inside, most = threading.Barrier(2, timeout=30), [], []

    def job(number):
        with unlocked():
            meeting.wait()
        inside.append(number)
        time.sleep(0.05)
        most.append(len(inside))
        inside.remove(number)
        return number

    assert side_by_side([lambda: job(0), lambda: job(1)]) == [0, 1]
    assert most == [1, 1]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_interrupts_the_other_jobs_and_is_raised(failing):
    has_begun, ends = threading.Event(), []

    def fail():
        with unlocked():
            has_begun.wait(30)
        raise ValueError("broken")

    def go_on():
        has_begun.set()
        try:
            for _ in range(3000):
                with unlocked():
                    time.sleep(0.01)
        except KeyboardInterrupt:
            ends.append("interrupted")
            raise

    with pytest.raises(ValueError, match="broken"):
        side_by_side([fail, go_on][:: -1 if failing else 1])
    assert ends == ["interrupted"]
