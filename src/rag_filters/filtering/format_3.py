"""What only calibrations from filter folders of format 3 need. Their floor on answerability follows the threshold."""

import math
from dataclasses import dataclass, field

from rag_filters.filtering.calibration import Bar, Calibration


@dataclass(frozen=True)
class TiedCalibration(Calibration):
    """The floor's "odds" are so many times the threshold's, and it stays at or under its "ceiling"."""

    floor: dict[str, float] = field(default_factory=dict)

    def bar(self, recall: float | None = None) -> Bar:
        """Its scores already allow for the floor."""
        threshold = super().bar(recall).threshold
        odds = self.floor["odds"] * threshold
        return Bar(threshold, min(odds / (odds + 1 - threshold), math.nextafter(self.floor["ceiling"], 2)))
