# The best that these learners do in half an hour on two cores. The settings were chosen on
# validation rows of the training part: see docs/studies.md.

tasks:
  ten_digits: {dataset: mnist, subset: {digits: all}, split: {method: official}}
  three_eight: {dataset: mnist, subset: {digits: [3, 8]}, split: {method: official}}

models:
  committee:
    <<: &recipe
      task: ten_digits
      seed: 0
      label_smoothing: 0.1
      weight_decay: 0.05
      deskew: true
      affine: 0.9
      elastic: 1.1
      fade: 0.8
    kind: cnn
    members: 4
    channels: [32, 64]
    convolutions: 2
    kernel: 3
    hidden: [256]
    epochs: 40
    batch_size: 128
    learning_rate: 0.003
  perceptron: &perceptron
    <<: *recipe
    kind: mlp
    hidden: [512, 256, 256]
    epochs: 50
    batch_size: 256
    learning_rate: 0.002
  pair: {<<: *perceptron, task: three_eight}

table:
  - what: "MNIST's test set: a committee of four CNNs"
    models: [committee]
    published: "0.9977, 0.9987"
    reason: Ciresan 2012 has 35 CNNs. An 2020 has three deeper ones, trained for 150 epochs.
  - what: "MNIST's test set: one MLP"
    models: [perceptron]
    published: "0.9965"
    reason: Ciresan 2010 has 12 million weights. This one has 0.6 million.
  - what: That MLP's settings on the test set's threes and eights
    models: [pair]
    published: "0.9878"
    reason: Study B's best, on one holdout of binarized pixels.
