# A key is explained where it first stands, and docs/params.md lists them all. An empty value means
# none. Try a value without editing this file:
#   dvc exp run -S 'models.mnist38_mlp.hidden=[50]'
# -S refuses a key that is not here unless it starts with +, as in -S +models.ex3_mlp.members=3

seed: 0                           # each model draws its own stream from this
headline: mnist38_mlp             # the model whose scores lead `dvc exp show`

datasets:                         # a file or a folder; the format is recognised (docs/data.md)
  mnist:
    path: data/raw/mnist          # put your own under data/raw/, and `dvc add` it
  ex3:
    path: data/generated/ex3      # rebuilt from MNIST; DVC wipes this folder on a rerun

tasks:
  mnist38:                        # Study B's task
    dataset: mnist                # a name from `datasets`
    seed: 0                       # chooses the rows: the sample, the folds and the sealed rows
    also_train: []                # other datasets to learn from too, such as your own digits
    also_test: []                 # other datasets to be scored on too
    subset:
      digits:                     # any classes, or all
      - 3
      - 8
      positive:                   # of two classes; if left empty, the last one listed
      binarize: true              # make each pixel 0 or 1
      threshold: 0.0              # a pixel above this share of full ink becomes 1
      max_rows:                   # a cap on the rows, which keeps the classes' shares
    split:
      method: kfold               # holdout | kfold | official | resubstitution
      folds: 10                   # for kfold
      holdout: 0.1                # for holdout and validation: the share of each class held out
      repeats: 1                  # draw the holdout or the folds so many times
      validation: false           # true seals the test rows and scores others: for tuning
      order: file                 # how learners get the rows: file | by_class | shuffled
      train_size:                 # a cap on each fold's training rows: for learning curves
  ex3:                            # Study A's task
    dataset: ex3
    seed: 0
    also_train: []
    also_test: []
    subset:
      digits: all
      positive:
      binarize: false
      threshold: 0.5
      max_rows:
    split:
      method: holdout
      folds: 10
      holdout: 0.3
      repeats: 1
      validation: false
      order: file
      train_size:
  mnist10:                        # the standard benchmark
    dataset: mnist
    seed: 0
    also_train: []
    also_test: []
    subset:
      digits: all
      positive:
      binarize: false
      threshold: 0.0
      max_rows:
    split:
      method: official            # the source's own 60,000 training and 10,000 test images
      folds: 10
      holdout: 0.1
      repeats: 1
      validation: false
      order: file
      train_size:

models:                           # any number per task; each also takes `seeds` and `refit`
  mnist38_ova:
    task: mnist38                 # a name from `tasks`
    kind: ova                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    solver: newton                # newton reaches the optimum; gd is Study A's descent
    l2: 1.0                       # the penalty is l2 / (2m) |w|^2
    learning_rate: 0.1            # for gd
    iterations: 1000              # the steps of gd, and the most that newton may take
  mnist38_mlp:                    # Study B's rule, from a random start and shuffled
    task: mnist38
    kind: mlp
    hidden:                       # the units in each hidden layer
    - 100
    activation: sigmoid           # sigmoid | tanh | relu | leaky_relu | gelu
    loss: squared_error           # squared_error | cross_entropy
    optimizer: sgd                # sgd | momentum | adam
    batch_size: 1                 # samples per update
    learning_rate: 1.0            # the schedule multiplies this
    bias_rate:                    # a fixed rate for the biases; as published, 1
    schedule: inverse_sqrt        # constant | inverse_sqrt | one_cycle | cosine
    epochs: 20                    # passes over the training rows
    error_bound: 0.001            # stop once an epoch's sum of |output - target| is this small
    l2: 0.0                       # adds l2 * w to each weight's gradient
    init: random                  # random | constant; as published, constant
    shuffle: true                 # a new order in each epoch; as published, false
  mnist38_nb:
    task: mnist38
    kind: naive_bayes
    alpha: 1.0                    # added to each pixel's counts
  ex3_ova:
    task: ex3
    kind: ova
    solver: newton
    l2: 1.0
    learning_rate: 0.5            # as published, 1e-4
    iterations: 1000              # as published, 100000
  ex3_mlp:
    task: ex3
    kind: mlp
    hidden:
    - 512
    activation: relu
    loss: cross_entropy
    label_smoothing: 0.1          # this share of each target is spread over all classes
    optimizer: adam
    batch_size: 128
    learning_rate: 0.004
    schedule: one_cycle
    epochs: 100
    early_stopping: false         # stop, and keep the best epoch, by a cut of the training rows
    l2: 0.0
    weight_decay: 0.05            # each step shrinks the weights by rate * weight_decay
    init: random
    deskew: true                  # stand each image upright, in training and in prediction
    affine: 0.7                   # the strength of random shifts, stretches and shears
    elastic: 0.7                  # the strength of smooth random warps
  mnist10_ova:
    task: mnist10
    kind: ova
    solver: newton
    l2: 1.0
    learning_rate: 0.5
    iterations: 1000
  mnist10_mlp:
    task: mnist10
    kind: mlp
    hidden:
    - 384
    - 256
    activation: relu
    loss: cross_entropy
    label_smoothing: 0.1
    optimizer: adam
    batch_size: 128
    learning_rate: 0.002
    schedule: one_cycle
    epochs: 20
    early_stopping: false
    l2: 0.0
    weight_decay: 0.05
    init: random
    deskew: true
    affine: 0.5
    elastic: 0.6
  mnist10_cnn:
    task: mnist10
    kind: cnn
    channels:                     # the filters of each block; a block ends in 2x2 max pooling
    - 16
    - 32
    convolutions: 1               # in each block
    kernel: 5                     # the side of a filter
    padding: false                # true keeps an image's size through a convolution
    hidden:
    - 128
    dropout: 0.0                  # the share of those units that each step silences
    label_smoothing: 0.1
    batch_size: 64
    learning_rate: 0.004
    epochs: 14
    weight_decay: 0.05
    deskew: true
    affine: 0.7
    elastic: 0.8
    fade: 0.8                     # the share of both strengths that is gone by the last step
