"""JAX, with whole epochs compiled through `scan`."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.ndimage import map_coordinates

from benchmarks import recipe
from benchmarks.rows import Blocks

DENSE = Blocks()


def use_threads(_count):
    """XLA shares one pool among concurrent calls."""


def forward(layers, x, blocks=DENSE, activation=jax.nn.relu):
    if blocks.channels:
        side, padding = round(x.shape[1] ** 0.5), "SAME" if blocks.padding else "VALID"
        x, order = x.reshape(-1, side, side, 1), ("NHWC", "HWIO", "NHWC")
        for n in range(1, len(blocks.channels) * blocks.convolutions + 1):
            (w, b), *layers = layers
            x = jax.lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=order)
            x = activation((x if n % blocks.convolutions else _pooled(x)) + b)
        x = x.reshape(len(x), -1)
    for weights, biases in layers[:-1]:
        x = activation(x @ weights + biases)
    return x @ layers[-1][0] + layers[-1][1]


def _pooled(x):
    half = x.shape[1] // 2
    return x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))


def labels_of(logits):
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def per_sample(X, y, epochs, units):
    X, Y = jnp.asarray(X), jnp.asarray(recipe.targets(y))
    start = recipe.layers([X.shape[1], units, Y.shape[1]], relu=False)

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

    ways = [(False, 1), (False, 4), (True, 1)]
    return {f"{'sum' if f else 'dot'}, unroll {u}": partial(fit, f, u) for f, u in ways}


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
            return w + change, state, value - optax.tree.get(state, "value")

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
        f"by class: {way}": lambda way=way: np.asarray(fit(X, Xt, Y, way)[0])
        for way in (False, True)
    }


def _warped(images, mixes, fields):
    across, down = recipe.places(images, mixes, fields)
    sample = jax.vmap(lambda image, y, x: map_coordinates(image, [y + 13.5, x + 13.5], order=1))
    return sample(images.reshape(-1, 28, 28), down, across)


@cache
def _adam_epoch(blocks, warp, smoothing, decay):
    fields, spreads = recipe.warp_fields(warp)

    def loss(layers, x, y):
        logits = forward(layers, x, blocks)
        wanted = optax.smooth_labels(jax.nn.one_hot(y, logits.shape[1]), smoothing)
        return optax.softmax_cross_entropy(logits, wanted).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(carry, X, y, batch):
        (layers, state), (rows, rate, draw) = carry, batch
        x = _warped(X[rows], draw * spreads, fields) if warp else X[rows]
        change, state = optax.scale_by_adam().update(jax.grad(loss)(layers, x, y[rows]), state)
        layers = jax.tree.map(
            lambda w, d: w - rate * (d + decay * (w.ndim > 1) * w), layers, change
        )
        return layers, state

    @partial(jax.jit, donate_argnums=0)
    def scanned(carry, X, y, *batches):
        return jax.lax.scan(lambda c, batch: (step(c, X, y, batch), None), carry, batches)[0]

    def stepwise(carry, X, y, *batches):
        for batch in zip(*batches, strict=True):
            carry = step(carry, X, y, batch)
        return carry

    return stepwise if blocks.channels else scanned, fields  # convolutions are slower in a scan


def adam(X, y, hidden, blocks, batch, epochs, rate, warp, fade, smoothing, decay):
    X, labels, steps = jnp.asarray(X), jnp.asarray(y), -(-len(X) // batch)
    epoch, fields = _adam_epoch(blocks, warp, smoothing, decay)
    start = recipe.network(X.shape[1], hidden, y.max() + 1, blocks)
    all_rates = recipe.one_cycle(rate, epochs * steps).reshape(epochs, steps)
    strengths = recipe.fading(fade, epochs * steps).reshape(epochs, steps, 1, 1, 1)

    def fit():
        layers, random = jax.tree.map(jnp.array, start), np.random.default_rng(0)
        carry = layers, optax.scale_by_adam().init(layers)
        for rates, strength in zip(all_rates, strengths, strict=True):
            batches = np.resize(random.permutation(len(X)), (steps, batch))
            draws = (random.random((steps, 2, batch, 28 * (warp > 0)), np.float32) - 0.5) * strength
            carry = epoch(carry, X, labels, batches, rates, draws)
        layers = jax.block_until_ready(carry[0])
        upright = (
            (lambda X: _warped(X, np.zeros((2, 1, 28), "f4"), fields)) if warp else jnp.asarray
        )
        label = jax.jit(lambda x: labels_of(forward(layers, upright(x), blocks)))
        return lambda X: np.concatenate([label(X[at : at + 500]) for at in range(0, len(X), 500)])

    return {"": fit}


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
