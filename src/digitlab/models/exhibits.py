"""What a fitted model's `exhibits()` may return for the report to draw."""

from digitlab.data.outcome import Curves, Pictures

__all__ = ["Curves", "Exhibit", "Pictures"]

Exhibit = Curves | Pictures
