"""PyTorch on the CPU, with channels last, its fused optimiser and denormals flushed."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks import recipe
from benchmarks.rows import Blocks

torch.set_flush_denormal(True)
use_threads = torch.set_num_threads


DENSE = Blocks()


def tensors(layers):
    return [
        x.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last) if x.ndim == 4 else x
        for layer in layers
        for x in map(torch.tensor, layer)
    ]


def forward(weights, x, blocks=DENSE, activation=torch.relu_):
    if blocks.channels:
        side, margin = round(x.shape[1] ** 0.5), blocks.kernel // 2 * blocks.padding
        x = x.view(-1, side, side, 1).permute(0, 3, 1, 2)
        for n in range(1, len(blocks.channels) * blocks.convolutions + 1):
            w, b, *weights = weights
            x = functional.conv2d(x, w, b, padding=margin)
            x = activation(x if n % blocks.convolutions else functional.max_pool2d(x, 2))
        x = x.permute(0, 2, 3, 1).flatten(1)
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(torch.addmm(b, x, w))
    return torch.addmm(weights[-1], x, weights[-2])


def labels_of(logits):
    return (logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0).numpy()


def per_sample(X, y, epochs, units):
    X, Y = torch.tensor(X), torch.tensor(recipe.targets(y))

    @torch.inference_mode()
    def fit():
        use_threads(1)
        w, b, v, c = weights = tensors(recipe.layers([X.shape[1], units, Y.shape[1]], relu=False))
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
    grid = torch.stack(recipe.places(images, mixes, fields), -1).view(-1, 28, 28, 2) / 14
    return functional.grid_sample(images.view(-1, 1, 28, 28), grid, align_corners=False).view(
        -1, 784
    )


def adam(X, y, hidden, blocks, batch, epochs, rate, warp, fade, smoothing, decay):
    X, y, steps = torch.tensor(X), torch.tensor(y), epochs * -(-len(X) // batch)
    fields, spreads = map(torch.tensor, recipe.warp_fields(warp))
    start = recipe.network(X.shape[1], hidden, int(y.max()) + 1, blocks)
    schedule = recipe.one_cycle(rate, steps).tolist(), recipe.fading(fade, steps).tolist()

    def fit():  # torch.compile makes training slower
        weights = [w.requires_grad_() for w in tensors(start)]
        groups = [{"params": weights[::2], "weight_decay": decay}, {"params": weights[1::2]}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        batches = (rows for _ in range(epochs) for rows in torch.randperm(len(X)).split(batch))
        for rows, now, strength in zip(batches, *schedule, strict=True):
            x = X.index_select(0, rows)
            if warp:
                x = _warped(x, (torch.rand(2, len(x), 28) - 0.5) * (strength * spreads), fields)
            for group in optimizer.param_groups:
                group["lr"] = now
            optimizer.zero_grad()
            logits = forward(weights, x, blocks)
            functional.cross_entropy(logits, y[rows], label_smoothing=smoothing).backward()
            optimizer.step()
        upright = (lambda X: _warped(X, torch.zeros(2, 1, 28), fields)) if warp else torch.as_tensor
        label = torch.no_grad(lambda x: labels_of(forward(weights, upright(x), blocks)))
        return lambda X: np.concatenate([label(part) for part in torch.tensor(X).split(500)])

    return {"": fit}


def predict(X, y, images, calls, hidden, blocks):
    weights, X = tensors(recipe.network(784, hidden, 10, blocks)), torch.tensor(X)

    @torch.inference_mode()
    def work(logits):
        for call in range(calls):
            for part in X[call : call + images].split(125 if blocks.channels else 2048):
                labels_of(logits(part))

    eager = partial(forward, weights, blocks=blocks)
    ways = {"eager": eager} | ({"compiled": torch.compile(eager)} if blocks.channels else {})
    return {name: partial(work, way) for name, way in ways.items()}


def naive_bayes(X, y):
    X, Y = torch.tensor(X), torch.tensor(recipe.targets(y))

    def work():
        lit = (X > 0.5).float()
        p = (Y.T @ lit + 1).T / (Y.sum(0) + 2)
        weights = [p.logit(), Y.mean(0).log() + (-p).log1p().sum(0)]
        labels_of(forward(weights, lit))
        return lambda X: labels_of(forward(weights, torch.tensor(X > 0.5).float()))

    return {"": work}
