"""The counts behind the metrics.

A request only adds to plain lists, which a scrape reads out. prometheus-client's own counters would
take a lock for each change.
"""

from bisect import bisect_left

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


class FlowTally:
    __slots__ = ("by_seconds", "by_status", "seconds")

    def __init__(self) -> None:
        self.by_status = [0] * 6  # The index is the status's first digit.
        self.by_seconds = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0

    def add(self, status: int, seconds: float) -> None:
        self.by_status[status // 100] += 1
        self.by_seconds[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds
