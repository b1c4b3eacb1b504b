"""JAX's side of the benchmarks. Where that is faster, whole epochs are compiled with `scan`.

measure.py says what each function takes and returns.
"""

from dataclasses import dataclass
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.ndimage import map_coordinates

from benchmarks import recipe
from benchmarks.rows import Blocks

NO_BLOCKS = Blocks()


def use_threads(_count):
    """XLA shares one pool among concurrent calls."""


def forward(layers, x, blocks=NO_BLOCKS, activation=jax.nn.relu, normalise=None):
    """The logits of unrolled images. With `normalise`, the hidden biases are its shifts."""
    if blocks.channels:
        side, padding = round(x.shape[1] ** 0.5), "SAME" if blocks.padding else "VALID"
        x, axes = x.reshape(-1, side, side, 1), ("NHWC", "HWIO", "NHWC")
        for number in range(1, len(blocks.channels) * blocks.convolutions + 1):
            (w, b), *layers = layers
            x = jax.lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=axes)
            if normalise:
                x = normalise(x)
            if number % blocks.convolutions == 0:  # pooling first leaves a quarter of the work
                x = _max_pooled(x)
            x = activation(x + b)
        x = x.reshape(len(x), -1)
    for weights, biases in layers[:-1]:
        z = x @ weights
        x = activation((normalise(z) if normalise else z) + biases)
    return x @ layers[-1][0] + layers[-1][1]


def _max_pooled(x):
    half = x.shape[1] // 2
    return x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))


def labels_of(logits):
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def per_sample(X, y, epochs, units):
    X, Y = jnp.asarray(X), jnp.asarray(recipe.targets(y))
    start = recipe.dense_layers([X.shape[1], units, Y.shape[1]], relu=False)

    @partial(jax.jit, static_argnums=(4, 5))
    def epoch(layers, X, Y, order, fused, unroll):
        times = (lambda x, w: (x[:, None] * w).sum(0)) if fused else jnp.matmul

        def step(layers, i):
            (w, b), (v, c) = layers
            h = jax.nn.sigmoid(times(X[i], w) + b)
            o = jax.nn.sigmoid(times(h, v) + c)
            d2 = 0.5 * o * (1 - o) * (Y[i] - o)
            d1 = h * (1 - h) * times(d2, v.T)
            return [(w + jnp.outer(X[i], d1), b + d1), (v + jnp.outer(h, d2), c + d2)], None

        return jax.lax.scan(step, layers, order, unroll=unroll)[0]

    def fit(fused, unroll):
        layers, random = start, np.random.default_rng(0)
        for _ in range(epochs):
            layers = epoch(layers, X, Y, random.permutation(len(X)), fused, unroll)
        jax.block_until_ready(layers)
        return lambda X: labels_of(forward(layers, X, activation=jax.nn.sigmoid))

    return {
        "matmul": partial(fit, fused=False, unroll=1),
        "matmul, unrolled": partial(fit, fused=False, unroll=4),
        "products and sums, which XLA fuses": partial(fit, fused=True, unroll=1),
    }


def _objective(w, X, Y, l2):
    losses = optax.sigmoid_binary_cross_entropy(X @ w[1:] + w[0], Y)
    return (losses.sum() + l2 / 2 * (w[1:] ** 2).sum()) / len(X)


def optimum(X, y, l2, **_):
    X, Y, solver = jnp.asarray(X), jnp.asarray(recipe.targets(y)), optax.lbfgs()

    @jax.jit
    def fit(X, Y):
        objective = partial(_objective, X=X, Y=Y, l2=l2)

        def step(carry):
            w, state, _ = carry
            value, grad = optax.value_and_grad_from_state(objective)(w, state=state)
            change, state = solver.update(
                grad, state, w, value=value, grad=grad, value_fn=objective
            )
            gain = value - optax.tree.get(state, "value")
            return w + change, state, gain

        w = jnp.zeros((1 + X.shape[1], Y.shape[1]))
        return jax.lax.while_loop(lambda carry: carry[2] > 1e-7, step, (w, solver.init(w), 1.0))[0]

    return {"L-BFGS": lambda: np.asarray(fit(X, Y))}


def descent(X, y, steps):
    X, Y = jnp.asarray(np.c_[np.ones(len(X), "f4"), X]), jnp.asarray(recipe.targets(y))
    penalised = (jnp.arange(X.shape[1]) > 0)[:, None]

    @partial(jax.jit, static_argnums=3)
    def fit(X, Xt, Y, by_class):
        def step(w, _):
            z = (w.T @ Xt).T if by_class else X @ w
            cost = optax.sigmoid_binary_cross_entropy(z, Y).sum(0) + (penalised * w**2).sum(0) / 2
            errors = jax.nn.sigmoid(z) - Y
            gradient = (errors.T @ X).T if by_class else Xt @ errors
            return w - 0.5 * (gradient + penalised * w) / len(X), cost / len(X)

        return jax.lax.scan(step, jnp.zeros((X.shape[1], Y.shape[1])), length=steps)

    Xt = X.T
    return {
        "a row for each image": lambda: np.asarray(fit(X, Xt, Y, False)[0]),
        "a row for each class": lambda: np.asarray(fit(X, Xt, Y, True)[0]),
    }


def _warped(images, mixes, fields):
    """The images, deskewed and distorted."""
    across, down = recipe.source_positions(images, mixes, fields)
    sample = jax.vmap(lambda image, y, x: map_coordinates(image, [y + 13.5, x + 13.5], order=1))
    return sample(images.reshape(-1, 28, 28), down, across)


@dataclass(frozen=True)
class FeedForward:
    """An MLP or a CNN. Its parameters are its layers and any batch norm gains.

    Its `statistics` are the running (mean, variance) of each batch norm.
    """

    blocks: Blocks

    @property
    def scans_epochs(self):
        return not self.blocks.channels  # convolutions are slower in a scan

    def __call__(self, parameters, statistics, x, training):
        """The logits, and the new statistics."""
        layers, gains = parameters
        updated = []

        def batch_norm(z):
            number = len(updated)
            running = mean, variance = statistics[number]
            if training:
                rows = z.reshape(-1, z.shape[-1])
                mean = rows.mean(0)
                variance = (rows * rows).mean(0) - mean * mean  # one pass, as in Flax
            updated.append((0.9 * running[0] + 0.1 * mean, 0.9 * running[1] + 0.1 * variance))
            return (z - mean) * (gains[number] * jax.lax.rsqrt(variance + 1e-5))

        logits = forward(layers, x, self.blocks, normalise=batch_norm if gains else None)
        return logits, updated


@dataclass(frozen=True)
class Recurrent:
    """A GRU over the rows of a square image, and an output layer on its last state."""

    unroll: int = 1  # how many rows one turn of the compiled loop handles
    scans_epochs: bool = False
    projects_first: bool = False  # whether all rows are multiplied by W at once, before the loop

    def __call__(self, parameters, statistics, x, training):
        """The logits, and the statistics, of which it has none."""
        (W, b), (U, c), (V, d) = parameters
        rows = x.reshape(len(x), -1, len(W)).swapaxes(0, 1)

        def read_row(h, row):
            x1, x2, x3 = jnp.split(row if self.projects_first else row @ W + b, 3, axis=1)
            h1, h2, h3 = jnp.split(h @ U + c, 3, axis=1)
            candidate = jnp.tanh(x3 + jax.nn.sigmoid(x1 + h1) * h3)
            return candidate + jax.nn.sigmoid(x2 + h2) * (h - candidate), None

        start = jnp.zeros((len(x), len(U)))
        inputs = rows @ W + b if self.projects_first else rows
        h, _ = jax.lax.scan(read_row, start, inputs, unroll=self.unroll)
        return h @ V + d, statistics


@cache  # so that all folds share the compiled code
def _adam_epoch(network, warp, smoothing, decay):
    """A function that trains for one epoch. It carries (parameters, statistics, Adam's state)."""
    fields, spreads = recipe.warp_fields(warp)

    def loss(parameters, statistics, x, y):
        logits, statistics = network(parameters, statistics, x, training=True)
        targets = optax.smooth_labels(jax.nn.one_hot(y, logits.shape[1]), smoothing)
        return optax.softmax_cross_entropy(logits, targets).mean(), statistics

    @partial(jax.jit, donate_argnums=0)
    def step(carry, X, y, batch):
        parameters, statistics, adam_state = carry
        rows, rate, draws = batch
        x = _warped(X[rows], draws * spreads, fields) if warp else X[rows]
        gradients, statistics = jax.grad(loss, has_aux=True)(parameters, statistics, x, y[rows])
        directions, adam_state = optax.scale_by_adam().update(gradients, adam_state)
        parameters = jax.tree.map(
            lambda w, d: w - rate * (d + decay * (w.ndim > 1) * w), parameters, directions
        )
        return parameters, statistics, adam_state

    @partial(jax.jit, donate_argnums=0)
    def scanned(carry, X, y, *batches):
        return jax.lax.scan(lambda c, batch: (step(c, X, y, batch), None), carry, batches)[0]

    def step_by_step(carry, X, y, *batches):
        for batch in zip(*batches, strict=True):
            carry = step(carry, X, y, batch)
        return carry

    return scanned if network.scans_epochs else step_by_step


def _trainer(network, start, X, y, batch, epochs, rate, warp=0, fade=0, smoothing=0, decay=0):
    """The timed function, which trains the network from `start`: its parameters and statistics."""
    X, labels = jnp.asarray(X), jnp.asarray(y)
    steps = -(-len(X) // batch)  # in an epoch
    epoch = _adam_epoch(network, warp, smoothing, decay)
    fields, _ = recipe.warp_fields(warp)
    all_rates = recipe.one_cycle(rate, epochs * steps).reshape(epochs, steps)
    strengths = recipe.fading(fade, epochs * steps).reshape(epochs, steps, 1, 1, 1)
    draws_shape = steps, 2, batch, len(fields) if warp else 0

    def fit():
        parameters, statistics = jax.tree.map(jnp.array, start)
        random = np.random.default_rng(0)
        carry = parameters, statistics, optax.scale_by_adam().init(parameters)
        for rates, strength in zip(all_rates, strengths, strict=True):
            batches = np.resize(random.permutation(len(X)), (steps, batch))
            draws = (random.random(draws_shape, np.float32) - 0.5) * strength
            carry = epoch(carry, X, labels, batches, rates, draws)
        parameters, statistics, _ = jax.block_until_ready(carry)

        @jax.jit
        def label(x):
            if warp:  # deskewed, but not distorted
                x = _warped(x, np.zeros((2, 1, len(fields)), "f4"), fields)
            return labels_of(network(parameters, statistics, x, training=False)[0])

        return lambda X: np.concatenate([label(X[n : n + 500]) for n in range(0, len(X), 500)])

    return fit


def adam(X, y, hidden, blocks, batch_norm, **training):
    layers = recipe.network(X.shape[1], hidden, y.max() + 1, blocks)
    gains = [np.ones_like(biases) for _, biases in layers[:-1]] if batch_norm else []
    statistics = [(np.zeros_like(gain), np.ones_like(gain)) for gain in gains]
    start = (layers, gains), statistics
    return {"": _trainer(FeedForward(blocks), start, X, y, **training)}


def gru(X, y, units, **training):
    start = recipe.gru_layers(round(X.shape[1] ** 0.5), units, y.max() + 1), []
    networks = {
        "step by step": Recurrent(),
        "whole epochs": Recurrent(scans_epochs=True),
        "unrolled": Recurrent(unroll=28),
        "rows projected first": Recurrent(projects_first=True),
    }
    return {name: _trainer(network, start, X, y, **training) for name, network in networks.items()}


def predict(X, y, images, calls, hidden, blocks):
    layers = jax.tree.map(jnp.asarray, recipe.network(784, hidden, 10, blocks))
    run = jax.jit(lambda x: labels_of(forward(layers, x, blocks)))
    parts = max(1, images // 125) if blocks.channels else 1  # few images stay in the cache
    inputs = [
        jnp.asarray(part) for call in range(calls) for part in np.split(X[call:][:images], parts)
    ]

    def work():
        for x in inputs:
            np.asarray(run(x))

    return {"": work}


def naive_bayes(X, y):
    X, Y = jnp.asarray(X), jnp.asarray(recipe.targets(y))

    @jax.jit
    def fit(X, Y):
        p = (Y.T @ (X > 0.5) + 1).T / (Y.sum(0) + 2)
        layers = [(jnp.log(p / (1 - p)), jnp.log(Y.mean(0)) + jnp.log1p(-p).sum(0))]
        return layers, labels_of(forward(layers, X > 0.5))

    def work():
        layers, _ = jax.block_until_ready(fit(X, Y))
        return lambda X: labels_of(forward(layers, X > 0.5))

    return {"": work}
