"""How long news from a chatty source is gathered before it wakes a model again."""

from dataclasses import dataclass

FIRST_GAP_S = 4.0
_HALF_LIFE_S = 600  # of the gap, while the source is quiet


@dataclass(frozen=True, slots=True)
class Pace:
    gap: float = 0
    due: float = 0  # the earliest time of the next batch

    def after_batch(self, now: float, longest: float) -> Pace:
        calmed = self.gap * 0.5 ** (max(now - self.due, 0) / _HALF_LIFE_S)
        gap = min(max(calmed * 2, FIRST_GAP_S), longest)
        return Pace(gap, now + gap)
