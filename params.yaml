# docs/params.md lists every key. Try one without editing this file:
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
      digits: [3, 8]              # any classes, or all
      positive: null              # of two classes; null is the last one listed
      binarize: true              # make each pixel 0 or 1
      threshold: 0.0              # a pixel above this share of full ink becomes 1
      max_rows: null              # a cap on the rows, which keeps the classes' shares
    split:
      method: kfold               # holdout | kfold | official | resubstitution
      folds: 10                   # for kfold
      holdout: 0.1                # for holdout: the share of each class that is held out
      repeats: 1                  # draw the holdout or the folds so many times
      validation: false           # true seals the test rows and scores others: for tuning
      order: file                 # how learners get the rows: file | by_class | shuffled
      train_size: null            # a cap on each fold's training rows: for learning curves
  ex3:                            # Study A's task
    dataset: ex3                  # a name from `datasets`
    seed: 0                       # chooses the rows: the sample, the folds and the sealed rows
    also_train: []                # other datasets to learn from too, such as your own digits
    also_test: []                 # other datasets to be scored on too
    subset:
      digits: all                 # any classes, or all
      positive: null              # of two classes; null is the last one listed
      binarize: false             # make each pixel 0 or 1
      threshold: 0.5              # a pixel above this share of full ink becomes 1
      max_rows: null              # a cap on the rows, which keeps the classes' shares
    split:
      method: holdout             # holdout | kfold | official | resubstitution
      folds: 10                   # for kfold
      holdout: 0.3                # for holdout: the share of each class that is held out
      repeats: 1                  # draw the holdout or the folds so many times
      validation: false           # true seals the test rows and scores others: for tuning
      order: file                 # how learners get the rows: file | by_class | shuffled
      train_size: null            # a cap on each fold's training rows: for learning curves
  mnist10:                        # the standard benchmark
    dataset: mnist                # a name from `datasets`
    seed: 0                       # chooses the rows: the sample, the folds and the sealed rows
    also_train: []                # other datasets to learn from too, such as your own digits
    also_test: []                 # other datasets to be scored on too
    subset:
      digits: all                 # any classes, or all
      positive: null              # of two classes; null is the last one listed
      binarize: false             # make each pixel 0 or 1
      threshold: 0.0              # a pixel above this share of full ink becomes 1
      max_rows: null              # a cap on the rows, which keeps the classes' shares
    split:
      method: official            # the source's own 60,000 training and 10,000 test images
      folds: 10                   # for kfold
      holdout: 0.1                # for holdout, and for validation
      repeats: 1                  # draw the holdout or the folds so many times
      validation: false           # true seals the test rows and scores others: for tuning
      order: file                 # how learners get the rows: file | by_class | shuffled
      train_size: null            # a cap on each fold's training rows: for learning curves

models:                           # any number per task; each also takes `seeds` and `refit`
  mnist38_ova:
    task: mnist38                 # a name from `tasks`
    kind: ova                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    solver: newton                # newton reaches the optimum; gd is Study A's descent
    l2: 1.0                       # the penalty is l2 / (2m) |w|^2
    learning_rate: 0.1            # for gd
    iterations: 1000              # the steps of gd, and the most that newton may take
  mnist38_mlp:                    # Study B's rule, from a random start and shuffled
    task: mnist38                 # a name from `tasks`
    kind: mlp                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    hidden: [100]                 # the units in each hidden layer
    activation: sigmoid           # sigmoid | tanh | relu | leaky_relu
    loss: squared_error           # squared_error | cross_entropy
    optimizer: sgd                # sgd | momentum | adam
    batch_size: 1                 # samples per update
    learning_rate: 1.0            # the schedule multiplies this
    bias_rate: null               # a fixed rate for the biases; as published, 1
    schedule: inverse_sqrt        # constant | inverse_sqrt | one_cycle
    epochs: 20                    # passes over the training rows
    error_bound: 0.001            # stop once an epoch's sum of |output - target| is this small
    l2: 0.0                       # adds l2 * w to each weight's gradient
    init: random                  # random | constant; as published, constant
    shuffle: true                 # a new order in each epoch; as published, false
  mnist38_nb:
    task: mnist38                 # a name from `tasks`
    kind: naive_bayes             # ova | mlp | cnn | naive_bayes | rnn | sklearn
    alpha: 1.0                    # added to each pixel's counts
  ex3_ova:
    task: ex3                     # a name from `tasks`
    kind: ova                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    solver: newton                # newton reaches the optimum; gd is Study A's descent
    l2: 1.0                       # the penalty is l2 / (2m) |w|^2
    learning_rate: 0.5            # for gd; as published, 1e-4
    iterations: 1000              # the steps of gd (as published, 100000); newton's limit
  ex3_mlp:
    task: ex3                     # a name from `tasks`
    kind: mlp                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    hidden: [512]                 # the units in each hidden layer
    activation: relu              # sigmoid | tanh | relu | leaky_relu
    loss: cross_entropy           # squared_error | cross_entropy
    label_smoothing: 0.1          # this share of each target is spread over all classes
    optimizer: adam               # sgd | momentum | adam
    batch_size: 128               # samples per update
    learning_rate: 0.004          # the schedule multiplies this
    schedule: one_cycle           # constant | inverse_sqrt | one_cycle
    epochs: 100                   # passes over the training rows
    early_stopping: false         # stop, and keep the best epoch, by a cut of the training rows
    l2: 0.0                       # adds l2 * w to each weight's gradient
    weight_decay: 0.05            # each step shrinks the weights by rate * weight_decay
    init: random                  # random | constant
    deskew: true                  # stand each image upright, in training and in prediction
    affine: 0.7                   # the strength of random shifts, stretches and shears
    elastic: 0.7                  # the strength of smooth random warps
  mnist10_ova:
    task: mnist10                 # a name from `tasks`
    kind: ova                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    solver: newton                # newton reaches the optimum; gd is Study A's descent
    l2: 1.0                       # the penalty is l2 / (2m) |w|^2
    learning_rate: 0.5            # for gd
    iterations: 1000              # the steps of gd, and the most that newton may take
  mnist10_mlp:
    task: mnist10                 # a name from `tasks`
    kind: mlp                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    hidden: [384, 256]            # the units in each hidden layer
    activation: relu              # sigmoid | tanh | relu | leaky_relu
    loss: cross_entropy           # squared_error | cross_entropy
    label_smoothing: 0.1          # this share of each target is spread over all classes
    optimizer: adam               # sgd | momentum | adam
    batch_size: 128               # samples per update
    learning_rate: 0.002          # the schedule multiplies this
    schedule: one_cycle           # constant | inverse_sqrt | one_cycle
    epochs: 20                    # passes over the training rows
    early_stopping: false         # stop, and keep the best epoch, by a cut of the training rows
    l2: 0.0                       # adds l2 * w to each weight's gradient
    weight_decay: 0.05            # each step shrinks the weights by rate * weight_decay
    init: random                  # random | constant
    deskew: true                  # stand each image upright, in training and in prediction
    affine: 0.5                   # the strength of random shifts, stretches and shears
    elastic: 0.6                  # the strength of smooth random warps
  mnist10_cnn:
    task: mnist10                 # a name from `tasks`
    kind: cnn                     # ova | mlp | cnn | naive_bayes | rnn | sklearn
    channels: [16, 32]            # the filters of each block; a block ends in 2x2 max pooling
    convolutions: 1               # in each block
    kernel: 5                     # the side of a filter
    padding: false                # true keeps an image's size through a convolution
    hidden: [128]                 # the units in each hidden layer after the blocks
    dropout: 0.0                  # the share of those units that each step silences
    label_smoothing: 0.1          # this share of each target is spread over all classes
    batch_size: 64                # samples per update
    learning_rate: 0.004          # the schedule multiplies this
    epochs: 14                    # passes over the training rows
    weight_decay: 0.05            # each step shrinks the weights by rate * weight_decay
    deskew: true                  # stand each image upright, in training and in prediction
    affine: 0.7                   # the strength of random shifts, stretches and shears
    elastic: 0.8                  # the strength of smooth random warps
    fade: 0.8                     # the share of both strengths that is gone by the last step
