"""The images that one revision of a model gets right and another gets wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.data.dataset import unit_scale
from digitlab.data.subset import Subset
from digitlab.experiments.frames import held_out
from digitlab.experiments.revisions import Revision
from digitlab.reporting.text import short

COLUMNS = ["change", "file", "row", "label", "before", "after"]
_MOST_DRAWN = 25  # of each kind


@dataclass(frozen=True)
class Changes:
    model: str
    names: tuple[str, str]
    shared: int  # the images that both scored
    table: Any  # a DataFrame of COLUMNS, and `subset_row`; the broken images come first
    subset: Subset

    def count(self, change: str) -> int:
        return int((self.table.change == change).sum())

    def summary(self) -> str:
        return (
            f"From {self.names[0]} to {self.names[1]}, of {self.shared:,} images that both scored: "
            f"{self.count('fixed'):,} fixed, {self.count('broken'):,} broken."
        )

    def rows(self, most: int | None = None) -> list[list[Any]]:
        """At most so many of each kind."""
        shown = self.table if most is None else self.table.groupby("change").head(most)
        return [COLUMNS, *shown[COLUMNS].to_numpy(object).tolist()]

    def figure(self) -> Any:
        from digitlab.reporting.sheets import changes_sheet

        def shown(change: str) -> list[Any]:
            some = self.table[self.table.change == change]
            count = min(len(some), _MOST_DRAWN)
            some = some.iloc[np.linspace(0, len(some) - 1, count).round().astype(int)]
            return [
                (
                    self.subset.seen(np.array(each.subset_row)),
                    f"{short(each.before, 5)} → {short(each.after, 5)}\nrow {each.row}",
                )
                for each in some.itertuples()
            ]

        fixed, broken = shown("fixed"), shown("broken")
        title = (
            f"{short(self.model, 24)}: {len(fixed)} of {self.count('fixed'):,} fixed (left), "
            f"{len(broken)} of {self.count('broken'):,} broken (right); answers before → after"
        )
        return changes_sheet(title, fixed, broken)


def changed_models(old: Revision, new: Revision) -> list[str]:
    """Those of both revisions whose fits are not known to be the same."""
    shared = [model for model in new.params.models if model in old.params.models]
    if not shared:
        raise DigitlabError(f"{old.name} and {new.name} have no model in common.")

    def fits(revision: Revision, model: str) -> object:
        return revision.results[model][1]["lock_hash"] if model in revision.results else revision

    return [model for model in shared if fits(old, model) != fits(new, model)]


def changes_of(model: str, old: Revision, new: Revision) -> Changes:
    """Images are matched by their place in the source, so the two may have other splits."""
    (before, old_subset), (after, subset) = held_out(old, model), held_out(new, model)
    both = _usual(after).merge(_usual(before), on=["file", "row", "label"], suffixes=("", "_old"))
    if old.results[model][0]["scored_rows"] != new.results[model][0]["scored_rows"]:
        pairs = zip(both.subset_row, both.subset_row_old, strict=True)
        same = [np.array_equal(_image(subset, a), _image(old_subset, b)) for a, b in pairs]
        both = both[np.array(same, bool)]
    if both.empty:
        raise DigitlabError(f"{model} scores no image in both {old.name} and {new.name}.")
    table = both[both.correct != both.correct_old]
    table = table.rename(columns={"predicted_old": "before", "predicted": "after"})
    table = table.assign(change=np.where(table.correct, "fixed", "broken"))
    table = table.sort_values(["change", "file", "row"])
    return Changes(model, (old.name, new.name), len(both), table, subset)


def _image(subset: Subset, row: int) -> Any:
    return unit_scale(subset.data.images[row])


def _usual(predictions: Any) -> Any:
    """Each image once, with the answer that most of its seeds and repeats gave."""
    votes = predictions.groupby(["subset_row", "predicted"]).row.transform("size")
    ordered = predictions.assign(votes=votes).sort_values("votes", ascending=False, kind="stable")
    return ordered.drop_duplicates("subset_row").astype({"file": str, "label": object})
