"""PyTorch's side of the benchmarks, with channels last, its fused optimiser and no denormals.

measure.py says what each function takes and returns.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks import recipe
from benchmarks.rows import Blocks

torch.set_flush_denormal(True)
use_threads = torch.set_num_threads


NO_BLOCKS = Blocks()


def tensors(layers):
    """The layers' weights and biases as a flat list of tensors. Filters get PyTorch's order."""
    return [
        x.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last) if x.ndim == 4 else x
        for layer in layers
        for x in map(torch.tensor, layer)
    ]


def forward(weights, x, blocks=NO_BLOCKS, activation=torch.relu_, norms=()):
    """The logits of unrolled images. With batch `norms`, the hidden biases are left out."""
    norms = list(norms)
    if blocks.channels:
        side = round(x.shape[1] ** 0.5)
        margin = blocks.kernel // 2 if blocks.padding else 0
        x = x.view(-1, side, side, 1).permute(0, 3, 1, 2)
        for number in range(1, len(blocks.channels) * blocks.convolutions + 1):
            w, b, *weights = weights
            if norms:
                x = norms.pop(0)(functional.conv2d(x, w, padding=margin))
            else:
                x = functional.conv2d(x, w, b, padding=margin)
            if number % blocks.convolutions == 0:  # pooling first leaves a quarter of the work
                x = functional.max_pool2d(x, 2)
            x = activation(x)
        x = x.permute(0, 2, 3, 1).flatten(1)
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(norms.pop(0)(x @ w) if norms else torch.addmm(b, x, w))
    return torch.addmm(weights[-1], x, weights[-2])


def labels_of(logits):
    return (logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0).numpy()


def per_sample(X, y, epochs, units):
    X, Y = torch.tensor(X), torch.tensor(recipe.targets(y))

    @torch.inference_mode()
    def fit():
        use_threads(1)
        weights = tensors(recipe.dense_layers([X.shape[1], units, Y.shape[1]], relu=False))
        w, b, v, c = weights
        for i in np.concatenate([torch.randperm(len(X)) for _ in range(epochs)]).tolist():
            x = X[i]
            h = torch.addmv(b, w.T, x).sigmoid_()
            o = torch.addmv(c, v.T, h).sigmoid_()
            d2 = 0.5 * o * (1 - o) * (Y[i] - o)
            d1 = h * (1 - h) * (v @ d2)
            w.addr_(x, d1), b.add_(d1), v.addr_(h, d2), c.add_(d2)
        return lambda X: labels_of(forward(weights, torch.tensor(X), activation=torch.sigmoid))

    return {"": fit}


def descent(X, y, steps):
    X, Y = torch.tensor(np.c_[np.ones(len(X), "f4"), X]), torch.tensor(recipe.targets(y).T.copy())
    Xt, penalised = X.T.contiguous(), torch.arange(X.shape[1]) > 0

    @torch.inference_mode()
    def fit():
        w, costs = torch.zeros(len(Y), X.shape[1]), []
        for _ in range(steps):
            z, shrunk = w @ Xt, penalised * w
            losses = functional.binary_cross_entropy_with_logits(z, Y, reduction="none")
            costs.append((losses.sum(1) + (shrunk**2).sum(1) / 2) / len(X))
            w -= 0.5 / len(X) * torch.addmm(shrunk, z.sigmoid_().sub_(Y), X)
        return w.T.numpy()

    return {"": fit}


def _warped(images, mixes, fields):
    """The images, deskewed and distorted."""
    positions = torch.stack(recipe.source_positions(images, mixes, fields), -1)
    grid = positions.view(-1, 28, 28, 2) / 14  # which runs from -1 to 1
    warped = functional.grid_sample(images.view(-1, 1, 28, 28), grid, align_corners=False)
    return warped.view(-1, 784)


class FeedForward(torch.nn.Module):
    """An MLP or a CNN, from the starting (weights, biases) of its layers."""

    def __init__(self, layers, blocks, batch_norm):
        super().__init__()
        self.parameter_list = torch.nn.ParameterList(tensors(layers))
        self.weights = list(self.parameter_list)  # a plain list is quicker to slice
        self.blocks = blocks
        self.norms = torch.nn.ModuleList()
        for weights, biases in layers[:-1] if batch_norm else []:
            norm = torch.nn.BatchNorm2d if weights.ndim == 4 else torch.nn.BatchNorm1d
            self.norms.append(norm(len(biases)))

    def forward(self, x):
        return forward(self.weights, x, self.blocks, norms=self.norms)


class Recurrent(torch.nn.Module):
    """PyTorch's own GRU over the rows of an image, and an output layer on its last state."""

    def __init__(self, layers):
        super().__init__()
        W, b, U, c, V, d = tensors(layers)
        self.gru = torch.nn.GRU(len(W), len(U))
        start = {"weight_ih_l0": W.T, "bias_ih_l0": b, "weight_hh_l0": U.T, "bias_hh_l0": c}
        self.gru.load_state_dict(start)
        self.V, self.d = torch.nn.Parameter(V), torch.nn.Parameter(d)

    def forward(self, x):
        rows = x.view(len(x), -1, self.gru.input_size).transpose(0, 1)
        return torch.addmm(self.d, self.last_state(rows), self.V)

    def last_state(self, rows):
        return self.gru(rows)[1][0]


class CompiledRecurrent(Recurrent):
    """The same GRU with its gates fused by `torch.compile`, which does not take `nn.GRU` itself."""

    def __init__(self, layers):
        super().__init__(layers)
        self.next_state = torch.compile(_next_gru_state, dynamic=False)

    def last_state(self, rows):
        W, U, b, c = self.gru.all_weights[0]
        h = torch.zeros(rows.shape[1], self.gru.hidden_size)
        for projected_row in functional.linear(rows, W, b).unbind():
            h = self.next_state(projected_row, functional.linear(h, U, c), h)
        return h


def _next_gru_state(projected_row, projected_state, h):
    x1, x2, x3 = projected_row.chunk(3, 1)
    h1, h2, h3 = projected_state.chunk(3, 1)
    candidate = torch.tanh(x3 + torch.sigmoid(x1 + h1) * h3)
    return candidate + torch.sigmoid(x2 + h2) * (h - candidate)


def _trainer(new_network, X, y, batch, epochs, rate, warp=0, fade=0, smoothing=0, decay=0):
    """The timed function, which makes a network and trains it with Adam."""
    X, y = torch.tensor(X), torch.tensor(y)
    steps = epochs * -(-len(X) // batch)
    fields, spreads = map(torch.tensor, recipe.warp_fields(warp))
    rates, strengths = recipe.one_cycle(rate, steps).tolist(), recipe.fading(fade, steps).tolist()

    def fit():
        network = new_network()
        groups = [
            {"params": [w for w in network.parameters() if w.ndim > 1], "weight_decay": decay},
            {"params": [w for w in network.parameters() if w.ndim == 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, fused=True)
        batches = (rows for _ in range(epochs) for rows in torch.randperm(len(X)).split(batch))
        for rows, step_rate, strength in zip(batches, rates, strengths, strict=True):
            x = X.index_select(0, rows)
            if warp:
                draws = torch.rand(2, len(x), len(fields)) - 0.5
                x = _warped(x, draws * (strength * spreads), fields)
            for group in optimizer.param_groups:
                group["lr"] = step_rate
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y[rows], label_smoothing=smoothing).backward()
            optimizer.step()
        network.eval()

        @torch.no_grad
        def label(x):
            if warp:  # deskewed, but not distorted
                x = _warped(x, torch.zeros(2, 1, len(fields)), fields)
            return labels_of(network(x))

        return lambda X: np.concatenate([label(part) for part in torch.tensor(X).split(500)])

    return fit


def adam(X, y, hidden, blocks, batch_norm, **training):
    """There is no compiled variant, because `torch.compile` makes these networks train slower."""
    start = recipe.network(X.shape[1], hidden, y.max() + 1, blocks)
    return {"": _trainer(partial(FeedForward, start, blocks, batch_norm), X, y, **training)}


def gru(X, y, units, **training):
    start = recipe.gru_layers(round(X.shape[1] ** 0.5), units, y.max() + 1)
    return {
        "nn.GRU": _trainer(partial(Recurrent, start), X, y, **training),
        "compiled": _trainer(partial(CompiledRecurrent, start), X, y, **training),
    }


def predict(X, y, images, calls, hidden, blocks):
    weights, X = tensors(recipe.network(784, hidden, 10, blocks)), torch.tensor(X)

    @torch.inference_mode()
    def work(logits):
        for call in range(calls):
            for part in X[call : call + images].split(125 if blocks.channels else 2048):
                labels_of(logits(part))

    eager = partial(forward, weights, blocks=blocks)
    variants = {"eager": partial(work, eager)}
    if blocks.channels:
        variants["compiled"] = partial(work, torch.compile(eager))
    return variants


def naive_bayes(X, y):
    X, Y = torch.tensor(X), torch.tensor(recipe.targets(y))

    def work():
        is_on = (X > 0.5).float()
        p = (Y.T @ is_on + 1).T / (Y.sum(0) + 2)
        weights = [p.logit(), Y.mean(0).log() + (-p).log1p().sum(0)]
        labels_of(forward(weights, is_on))
        return lambda X: labels_of(forward(weights, torch.tensor(X > 0.5).float()))

    return {"": work}
