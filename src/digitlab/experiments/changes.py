"""Finds the held-out images that one revision of a model gets right and another gets wrong.

An image is *fixed* if only the later revision gets it right, and *broken* if only the earlier one
does. `digitlab diff` and the HTML page of `compare` show them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.data.dataset import unit_scale
from digitlab.data.subset import Subset
from digitlab.experiments.frames import held_out_predictions
from digitlab.experiments.revisions import Revision
from digitlab.reporting.text import short, short_in_title

COLUMNS = ["change", "file", "row", "label", "before", "after"]
_MOST_DRAWN = 25  # the figure shows up to this many fixed images, and as many broken ones
_LONGEST_LABEL = 5  # in characters. The figure cuts longer ones short


@dataclass(frozen=True)
class ChangedImages:
    """The images that were fixed or broken between two revisions of one model."""

    model: str
    old_name: str
    new_name: str
    scored_by_both: int
    table: Any  # a DataFrame with COLUMNS and `subset_row`. The broken images come first
    subset: Subset  # the images that `subset_row` indexes

    def count(self, change: str) -> int:
        """Count the images whose change is "fixed", or those whose change is "broken"."""
        return int((self.table.change == change).sum())

    def summary(self) -> str:
        return (
            f"From {self.old_name} to {self.new_name}, of {self.scored_by_both:,} images that both "
            f"scored: {self.count('fixed'):,} fixed, {self.count('broken'):,} broken."
        )

    def rows(self, most: int | None = None) -> list[list[Any]]:
        """Return a header, and then a row for up to `most` broken and `most` fixed images."""
        shown = self.table if most is None else self.table.groupby("change").head(most)
        return [COLUMNS, *shown[COLUMNS].to_numpy(object).tolist()]

    def figure(self) -> Any:
        """Draw a sample of the fixed images beside a sample of the broken ones."""
        from digitlab.reporting.sheets import changes_sheet

        fixed, broken = self._captioned_sample("fixed"), self._captioned_sample("broken")
        model = short_in_title(self.model)
        title = (
            f"{model}: {len(fixed)} of {self.count('fixed'):,} fixed (left), "
            f"{len(broken)} of {self.count('broken'):,} broken (right); answers before → after"
        )
        return changes_sheet(title, fixed, broken)

    def _captioned_sample(self, change: str) -> list[Any]:
        """Return (image, caption) for some evenly spaced images that were "fixed" or "broken"."""
        changed = self.table[self.table.change == change]
        positions = np.linspace(0, len(changed) - 1, min(len(changed), _MOST_DRAWN))
        sample = []
        for entry in changed.iloc[positions.round().astype(int)].itertuples():
            before, after = short(entry.before, _LONGEST_LABEL), short(entry.after, _LONGEST_LABEL)
            caption = f"{before} → {after}\nrow {entry.row}"
            sample.append((self.subset.seen(np.array(entry.subset_row)), caption))
        return sample


def changed_models(old: Revision, new: Revision) -> list[str]:
    """Return the models that are in both revisions' params, and whose predictions may differ.

    A model is left out if its trained files have the same hash in both revisions. If a revision has
    no current results for a model, the model is included, unless `old` and `new` are the same.
    """
    in_both = [model for model in new.params.models if model in old.params.models]
    if not in_both:
        raise DigitlabError(f"{old.name} and {new.name} have no model in common.")

    def is_unchanged(model: str) -> bool:
        if model not in old.results or model not in new.results:
            return old is new
        return bool(old.results[model].model["lock_hash"] == new.results[model].model["lock_hash"])

    return [model for model in in_both if not is_unchanged(model)]


def changed_images(model: str, old: Revision, new: Revision) -> ChangedImages:
    """Compare a model's held-out predictions in two revisions, image by image.

    Images are matched by their file and row in the raw data, so the two splits may differ.
    """
    before, old_subset = held_out_predictions(old, model)
    after, new_subset = held_out_predictions(new, model)
    both = _majority_answers(after).merge(
        _majority_answers(before), on=["file", "row", "label"], suffixes=("", "_old")
    )
    if old.results[model].task["scored_rows"] != new.results[model].task["scored_rows"]:
        # The raw data may have been edited, so check that each pair really is the same image.
        is_same_image = [
            np.array_equal(_image(new_subset, new_row), _image(old_subset, old_row))
            for new_row, old_row in zip(both.subset_row, both.subset_row_old, strict=True)
        ]
        both = both[np.array(is_same_image, bool)]
    if both.empty:
        raise DigitlabError(f"{model} scores no image in both {old.name} and {new.name}.")
    table = both[both.correct != both.correct_old]
    table = table.rename(columns={"predicted_old": "before", "predicted": "after"})
    table = table.assign(change=np.where(table.correct, "fixed", "broken"))
    table = table.sort_values(["change", "file", "row"])
    return ChangedImages(model, old.name, new.name, len(both), table, new_subset)


def _image(subset: Subset, row: int) -> Any:
    """Return one image with its pixels scaled to 0..1, so that any two datasets can be compared."""
    return unit_scale(subset.data.images[row])


def _majority_answers(predictions: Any) -> Any:
    """Reduce a DataFrame of predictions to one row for each image.

    With several seeds or repeated splits, an image is predicted several times. The row that is kept
    has the label that was predicted most often.
    """
    votes = predictions.groupby(["subset_row", "predicted"]).row.transform("size")
    ordered = predictions.assign(votes=votes).sort_values("votes", ascending=False, kind="stable")
    return ordered.drop_duplicates("subset_row").astype({"file": str, "label": object})
