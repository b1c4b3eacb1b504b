"""Several networks that differ only in their seeds, voting with the mean of their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from annotated_types import Ge, Le

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import derive_seed
from digitlab.models.answers import Answers, vote
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.neural.network import Network


@dataclass(eq=False)
class Committee(Classifier):
    """`members` copies of a network. After a fit they are in `members_`."""

    network: Any
    members: Annotated[int, Ge(1), Le(1000)] = 5

    def validated(self) -> Self:
        if not isinstance(self.network, Network):
            raise DigitlabError("members: only an mlp, a cnn or an rnn can form a committee.")
        return replace(super().validated(), network=self.network.validated())

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        return float(self.network.memory_needed(rows, shape, classes) * (1 + self.members / 3))

    def least_memory(self) -> float:
        return float(self.network.least_memory())

    def unfitted_members(self) -> list[Network]:
        seeds = [derive_seed(self.network.seed, "member", index) for index in range(self.members)]
        return [replace(self.network, seed=seed) for seed in seeds]

    def fit(
        self, X: Any, y: Any, *, rows: Array | None = None, monitor: Monitor | None = None
    ) -> Self:
        members = self.validated().unfitted_members()
        return self.restore([member.fit(X, y, rows=rows, monitor=monitor) for member in members])

    def restore(self, members: Sequence[Any]) -> Self:
        """Become fitted, with these fitted members."""
        self.members_: list[Network] = list(members)
        self.settings_, first = replace(self.network), self.members_[0]
        return self._fitted_to(first.classes_, first.input_spec_)

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        self._require_fit()
        return vote(self.classes_, [member.answer(X, rows=rows) for member in self.members_])

    is_random = True

    def idle_params(self) -> set[str]:
        return set(self.network.idle_params())
