"""A committee: an ensemble of networks that differ only in their seeds.

The networks are called its members, and the mean of their probabilities is called its vote. In
params.yaml, `members` above 1 turns a network into such a committee.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from annotated_types import Ge, Le

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import derive_seed
from digitlab.models.answers import DEFAULT_THRESHOLD, Answers, vote
from digitlab.models.calibration import temperature_for
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.neural.network import Network


@dataclass(eq=False)
class Committee(Classifier):
    """An ensemble of `members` copies of a network. After a fit they are in `members_`.

    The network's `calibrate` and `decision_threshold` act on the vote, and not on each member.
    """

    network: Any
    members: Annotated[int, Ge(1), Le(1000)] = 5

    def validated(self) -> Self:
        if not isinstance(self.network, Network):
            raise DigitlabError("members: only an mlp, a cnn or an rnn can form a committee.")
        return replace(super().validated(), network=self.network.validated())

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """Roughly how many bytes a fit takes: one member in training, plus all the fitted members.

        A fitted member is estimated at a third of the memory that it needed in training.
        """
        return float(self.network.memory_needed(rows, shape, classes) * (1 + self.members / 3))

    def least_memory(self) -> float:
        return float(self.network.least_memory())

    def unfitted_members(self) -> list[Network]:
        """A copy of the network for each member, with a seed of its own.

        The copies have no calibration and no decision threshold. The committee applies both to the
        mean of the members' probabilities.
        """
        raw = replace(self.network, calibrate=False, decision_threshold=DEFAULT_THRESHOLD)
        seeds = [derive_seed(self.network.seed, "member", index) for index in range(self.members)]
        return [replace(raw, seed=seed) for seed in seeds]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        rows: Array | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Fit the members one after another, and then calibrate their vote."""
        settings = self.validated()
        _, _, examples = settings.network.examples_of(X, y, rows, sample_weight)
        members = settings.unfitted_members()
        for member in members:
            member.fit(X, y, sample_weight, rows=rows, monitor=monitor)
        self.restore(members)
        if settings.network.calibrate:
            sample = examples.sample()
            scores = self._vote(X, sample.rows).log_probabilities()
            self.rule_ = self.rule_._replace(temperature=temperature_for(scores, sample))
        return self

    def restore(self, members: Sequence[Any]) -> Self:
        """Make this a fitted committee, from members that have been fitted or loaded."""
        self.members_: list[Network] = list(members)
        self.settings_ = replace(self.network)
        first = self.members_[0]
        return self._fitted_to(first.classes_, first.input_spec_, self.settings_.decision_threshold)

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        self._require_fit()
        return self.rule_.applied(self.classes_, self._vote(X, rows))

    def _vote(self, X: Any, rows: Array | None) -> Answers:
        """The mean of the members' answers, before the temperature and the threshold."""
        return vote(self.classes_, [member.answer(X, rows=rows) for member in self.members_])

    is_random = True

    def idle_params(self) -> set[str]:
        return set(self.network.idle_params())
