"""Finding images that another dataset has too, perhaps at another size, polarity or contrast.

`extra_rows` uses this to keep a task from training on images that it is scored on. Each image is
reduced to a *sketch*: a vector of its lowest spatial frequencies. Sketches called `new` are of the
images being checked, and sketches called `old` are of the known images that they may duplicate.

Changing an image's contrast or blurring it slightly moves its sketch within a two-dimensional
subspace, which we call that sketch's *plane*. The *residual* of a pair is the distance from the new
sketch, scaled to length 1, to the old sketch's plane. A new image is a near-duplicate if its
residual against the most similar old sketch is tiny.

Images of different sizes are first shrunk to one shape. We do not know how a copy was resized, so
each *shrinker*, or method of resizing, is tried in turn.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.mixing.sketches import (
    SHRINKERS,
    batches,
    norms_of,
    sketches_of,
    squared_frequencies,
    unit_vectors,
)

# The largest residual of a near-duplicate. A resized copy or a JPEG has a smaller residual. Each of
# MNIST's test images has a larger one against MNIST's training images.
_MAX_RESIDUAL = 0.05
_COMPONENTS = 16  # principal components, in which _Screen estimates distances
_PCA_SAMPLE = 2000  # the most sketches from which those components are computed
_ROUNDING_MARGIN = 0.002  # far more than the rounding error of those estimates, with any BLAS
_BATCH = 512  # sketches: all the pairs of two such batches stay in the CPU's cache


def find_near_duplicates(images: Array, rows: Array, known: Array, known_rows: Array) -> Array:
    """Mark each of `images[rows]` that is a near-duplicate of any of `known[known_rows]`."""
    is_duplicate = np.zeros(len(rows), bool)
    if not len(rows) or not len(known_rows):
        return is_duplicate
    shape = tuple(map(min, images.shape[1:], known.shape[1:]))
    frequencies = squared_frequencies(shape)
    shrinkers = SHRINKERS[:1] if images.shape[1:] == known.shape[1:] else SHRINKERS
    screen = None
    for shrinker in shrinkers:
        remaining = np.flatnonzero(~is_duplicate)
        new = sketches_of(images, rows[remaining], shape, shrinker)
        old = sketches_of(known, known_rows, shape, shrinker)
        screen = screen or _Screen(new, old, frequencies)
        new_suspects, old_suspects = screen.suspects(remaining, new, old)
        # The screen's suspects are the sketches that could be in a match. Only the nearest of all
        # known images counts, so each match among the suspects is checked again against them all.
        matched = new_suspects[_matches(new[new_suspects], old[old_suspects], frequencies)]
        if len(old_suspects) < len(old):
            matched = matched[_matches(new[matched], old, frequencies)]
        is_duplicate[remaining[matched]] = True
        if is_duplicate.all():
            break
    return is_duplicate


def _matches(new: Array, old: Array, frequencies: Array) -> Array:
    """Mark each new sketch whose residual against its nearest old sketch is below the limit."""
    is_match = np.zeros(len(new), bool)
    if not len(old):
        return is_match
    for batch in batches(len(new), _BATCH):
        points = unit_vectors(new[batch].astype(float))
        scaling, blurring = _plane_axes(old[_nearest(new[batch], old)].astype(float), frequencies)
        # The points have length 1 and the two axes are orthonormal. By Pythagoras, the squared
        # residual is 1 minus the squared length of the point's projection onto the plane.
        explained = np.vecdot(points, scaling) ** 2 + np.vecdot(points, blurring) ** 2
        is_match[batch] = np.sqrt(np.maximum(1 - explained, 0)) < _MAX_RESIDUAL
    return is_match


def _nearest(new: Array, old: Array) -> Array:
    """For each new sketch, return the index of the old sketch that is most similar to it.

    All sketches have about the same norm, so the dot product measures similarity. Its sign is
    ignored, because inverting an image negates its sketch. In a tie, the first old sketch wins.
    """
    nearest, largest = np.zeros(len(new), int), np.zeros(len(new), np.float32)
    for batch in batches(len(old), _BATCH):
        products = new @ old[batch].T
        best = np.abs(products, out=products).argmax(axis=1)
        best_products = products[np.arange(len(new)), best]
        is_better = best_products > largest
        nearest[is_better] = batch.start + best[is_better]
        largest[is_better] = best_products[is_better]
    return nearest


def _plane_axes(sketches: Array, frequencies: Array) -> tuple[Array, Array]:
    """Return two arrays with a unit vector for each sketch. The two vectors span its plane.

    A change of contrast scales a sketch, so the first vector is the sketch's own direction. A
    slight blur weakens each of the sketch's numbers in proportion to its squared frequency, which
    is given in `frequencies`. The second vector is that direction of change, made orthogonal to the
    first.
    """
    scaling = unit_vectors(sketches)
    weights = frequencies.astype(sketches.dtype)
    mean_weights = np.vecdot(scaling * weights, scaling)
    return scaling, unit_vectors(scaling * (weights - mean_weights[:, None]))


class _Screen:
    """Rules out most images cheaply, so that few need a full comparison under each shrinker.

    It works with a lower bound on each pair's residual. Projecting a sketch and a plane onto a few
    principal components can only shorten the distance between them. That shorter distance is
    computed once for all pairs, with the first shrinker. Another shrinker moves each sketch and
    each plane a little, and the distance can fall by no more than those two moves. A pair whose
    bound is still above the limit cannot match, so no true match is ever ruled out.
    """

    def __init__(self, new: Array, old: Array, frequencies: Array) -> None:
        """Find the principal components, and the least projected distance for each sketch."""
        self._frequencies = frequencies
        sample = unit_vectors(old[:: 1 + len(old) // _PCA_SAMPLE])
        _, directions = np.linalg.eigh(sample.T @ sample)  # the strongest come last
        self._components = directions[:, -_COMPONENTS:].copy()
        self._points, self._planes = self._project(new, old)
        # Each sketch's distance to the nearest sketch on the other side.
        self._least_of_new, self._least_of_old = _least_distances(self._points, self._planes)

    def suspects(self, positions: Array, new: Array, old: Array) -> tuple[Array, Array]:
        """Return the indices into `new` and into `old` of the sketches that could be in a match.

        `new` and `old` may come from another shrinker than the screen was made with. `new` may also
        have lost some rows since then, so `positions` gives each row's index in the original `new`.
        """
        points, planes = self._project(new, old)
        new_moves = np.linalg.norm(points - self._points[positions], axis=1)
        # A plane is a matrix of basis vectors, and none of its unit vectors can move further than
        # the norm of that matrix's change.
        old_moves = np.linalg.norm(planes - self._planes, axis=(1, 2))
        limit = _MAX_RESIDUAL + _ROUNDING_MARGIN
        # A distance can have fallen by at most this sketch's move plus its partner's move. The
        # partner is unknown, so the largest move on the other side is assumed.
        new_is_near = self._least_of_new[positions] - new_moves - old_moves.max() < limit
        old_is_near = self._least_of_old - old_moves - new_moves.max() < limit
        return np.flatnonzero(new_is_near), np.flatnonzero(old_is_near)

    def _project(self, new: Array, old: Array) -> tuple[Array, Array]:
        """Project the new sketches and the old sketches' planes onto the principal components.

        Return points of shape (new, components), and planes of shape (old, components, 2).
        """
        planes = np.empty((len(old), self._components.shape[1], 2), np.float32)
        for batch in batches(len(old), _BATCH):
            for index, axis in enumerate(_plane_axes(old[batch], self._frequencies)):
                planes[batch, :, index] = axis @ self._components
        return new @ self._components / norms_of(new), planes


def _least_distances(points: Array, planes: Array) -> tuple[Array, Array]:
    """Return each point's distance to the nearest plane, and each plane's to the nearest point.

    `points` has shape (points, dimensions), and no point is longer than 1. `planes` has shape
    (planes, dimensions, 2): each plane goes through the origin and is spanned by two vectors.
    """
    axes = np.linalg.qr(planes).Q.T.copy()  # orthonormal: (2, dimensions, planes)
    squared_norms = np.vecdot(points, points)
    of_points, of_planes = np.ones(len(points), np.float32), np.ones(len(planes), np.float32)
    for rows in batches(len(points), _BATCH // 2):
        for columns in batches(len(planes), _BATCH):
            along_axes = points[rows] @ axes[:, :, columns]
            within_planes = np.einsum("apq,apq->pq", along_axes, along_axes)  # squared norms
            squared_distances = squared_norms[rows, None] - within_planes
            of_points[rows] = np.minimum(of_points[rows], squared_distances.min(axis=1))
            of_planes[columns] = np.minimum(of_planes[columns], squared_distances.min(axis=0))
    return np.sqrt(of_points.clip(0)), np.sqrt(of_planes.clip(0))
