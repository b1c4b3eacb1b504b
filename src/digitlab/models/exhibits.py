"""The types of an exhibit: something of a fitted model that the report draws.

A learner's `exhibits()` returns a list of them: `Curves`, such as the loss by epoch, and
`Pictures`, such as the weights as images.
"""

from digitlab.data.outcome import Curves, Pictures

__all__ = ["Curves", "Exhibit", "Pictures"]

Exhibit = Curves | Pictures
