# The best that multilayer perceptrons do here. The settings were chosen on validation rows of the
# training part: see docs/studies.md.

tasks:
  ten_digits: {dataset: mnist, subset: {digits: all}, split: {method: official}}
  three_eight: {dataset: mnist, subset: {digits: [3, 8]}, split: {method: official}}

models:
  seed_0: &record
    task: ten_digits
    kind: mlp
    seed: 0
    members: 3
    hidden: [768, 512, 384, 256]
    epochs: 100
    batch_size: 256
    learning_rate: 0.002
    label_smoothing: 0.02
    weight_decay: 0.05
    deskew: true
    affine: 0.7
    elastic: 0.8
  seed_1: {<<: *record, seed: 1}
  seed_2: {<<: *record, seed: 2}
  pair: {<<: *record, task: three_eight}

table:
  - what: "MNIST's test set: mean of three seeds, each a committee of three"
    models: [seed_0, seed_1, seed_2]
    show: mean
    published: "0.9965"
    reason: Ciresan 2010 is one network of six layers. Simard 2003 reached 0.993 with one hidden layer.
  - what: The same settings on the test set's threes and eights
    models: [pair]
    published: "0.9878"
    reason: Study B's best, on one holdout of binarized pixels.
