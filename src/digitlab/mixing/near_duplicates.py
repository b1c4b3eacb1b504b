"""Finding images that another dataset has too, perhaps at another size, polarity or contrast.

`extra_rows` uses this to keep a task from training on what it is scored on. Each image is reduced
to a sketch (see `sketches`) and paired with the known image whose sketch correlates best with it.
The two are near-duplicates if scaling and blurring the known sketch reproduces the other almost
exactly. We do not know how a copy was resized, so this is tried with each way of shrinking.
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

# The fraction of a sketch's norm that the best match may leave unexplained. A resized copy or a
# JPEG leaves less. Each of MNIST's test images leaves more, against its training images.
_MAX_RESIDUAL = 0.05
_COMPONENTS = 16  # principal components, in which _Screen estimates distances
_ROUNDING_MARGIN = 0.002  # far more than any BLAS's rounding can change such an estimate by
_BATCH = 512  # sketches: all the pairs of two such batches stay in the CPU's cache


def find_near_duplicates(images: Array, rows: Array, known: Array, known_rows: Array) -> Array:
    """Return a mask over `rows`: which of those images are the same drawing as a known one."""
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
        # A match among the suspects counts only if no other known image is nearer.
        matched = new_suspects[_matches(new[new_suspects], old[old_suspects], frequencies)]
        if len(old_suspects) < len(old):
            matched = matched[_matches(new[matched], old, frequencies)]
        is_duplicate[remaining[matched]] = True
        if is_duplicate.all():
            break
    return is_duplicate


def _matches(new: Array, old: Array, frequencies: Array) -> Array:
    """Mark the new sketches that their nearest old one reproduces, once scaled and blurred."""
    is_match = np.zeros(len(new), bool)
    if not len(old):
        return is_match
    for batch in batches(len(new), _BATCH):
        points = unit_vectors(new[batch].astype(float))
        scaling, blurring = _plane_axes(old[_nearest(new[batch], old)].astype(float), frequencies)
        explained = np.vecdot(points, scaling) ** 2 + np.vecdot(points, blurring) ** 2
        is_match[batch] = np.sqrt(np.maximum(1 - explained, 0)) < _MAX_RESIDUAL
    return is_match


def _nearest(new: Array, old: Array) -> Array:
    """Find each new sketch's nearest old one: the first with the largest absolute dot product."""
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
    """Return two orthonormal vectors for each sketch, which span its *plane* of variations.

    A change of contrast scales a sketch, and so moves it along the first. A slight blur weakens
    each number in proportion to its squared frequency, and so moves it along the second.
    """
    scaling = unit_vectors(sketches)
    weights = frequencies.astype(sketches.dtype)
    mean_weights = np.vecdot(scaling * weights, scaling)
    return scaling, unit_vectors(scaling * (weights - mean_weights[:, None]))


class _Screen:
    """Rules out most images cheaply, so that few need comparing under each way of shrinking.

    The residual of a pair is the distance of the new sketch from the old one's plane. Projecting
    both onto a few principal components can only shorten it. That shorter distance is computed
    once, for all pairs. Under another way of shrinking, it falls by no more than the sketch and the
    plane have moved. So no image that could match is ever ruled out.
    """

    def __init__(self, new: Array, old: Array, frequencies: Array) -> None:
        self._frequencies = frequencies
        sample = unit_vectors(old[:: 1 + len(old) // 2000])
        _, directions = np.linalg.eigh(sample.T @ sample)  # the strongest come last
        self._components = directions[:, -_COMPONENTS:].copy()
        self._points, self._planes = self._project(new, old)
        self._new_distances, self._old_distances = _least_distances(self._points, self._planes)

    def suspects(self, positions: Array, new: Array, old: Array) -> tuple[Array, Array]:
        """Return the indices into `new` and into `old` of the sketches that could be in a match.

        `positions` says where each of `new` stood among those that the screen was made with.
        """
        points, planes = self._project(new, old)
        new_moves = np.linalg.norm(points - self._points[positions], axis=1)
        old_moves = np.linalg.norm(planes - self._planes, axis=(1, 2))
        limit = _MAX_RESIDUAL + _ROUNDING_MARGIN
        new_is_near = self._new_distances[positions] - new_moves - old_moves.max() < limit
        old_is_near = self._old_distances - old_moves - new_moves.max() < limit
        return np.flatnonzero(new_is_near), np.flatnonzero(old_is_near)

    def _project(self, new: Array, old: Array) -> tuple[Array, Array]:
        """Return points of shape (new, components), and planes of shape (old, components, 2)."""
        planes = np.empty((len(old), self._components.shape[1], 2), np.float32)
        for batch in batches(len(old), _BATCH):
            for index, axis in enumerate(_plane_axes(old[batch], self._frequencies)):
                planes[batch, :, index] = axis @ self._components
        return new @ self._components / norms_of(new), planes


def _least_distances(points: Array, planes: Array) -> tuple[Array, Array]:
    """Return each point's distance from its nearest plane, and each plane's from its nearest point.

    `points` has shape (points, dimensions), and `planes` has shape (planes, dimensions, 2).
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
