# Study B: backpropagation on binarized 3 vs 8. docs/studies.md has the method and the table.

tasks:
  sorted: &pair
    dataset: mnist
    subset: {digits: [3, 8], binarize: true}
    split: {method: holdout, holdout: 0.1, order: by_class}
  shuffled: {<<: *pair, split: {method: holdout, holdout: 0.1, order: shuffled}}
  holdout_20: {<<: *pair, split: {method: holdout, holdout: 0.2}}
  holdout_30: {<<: *pair, split: {method: holdout, holdout: 0.3}}
  ten_holdouts: {<<: *pair, split: {method: holdout, holdout: 0.1, repeats: 10}}
  ten_folds: {<<: *pair, split: {method: kfold, folds: 10}}
  ten_digits: {dataset: mnist, subset: {digits: all, binarize: true}, split: {method: official}}

models:
  # Exactly as published: its limit of 100 epochs runs 99.
  equal_sorted: &published
    task: sorted
    kind: mlp
    hidden: [100]
    activation: sigmoid
    loss: squared_error
    optimizer: sgd
    batch_size: 1
    learning_rate: 1.0
    bias_rate: 1.0
    schedule: inverse_sqrt
    epochs: 99
    error_bound: 0.001
    init: constant
    shuffle: false
  epochs_32: {<<: *published, epochs: 32}
  epochs_33: {<<: *published, epochs: 33}
  equal_shuffled: {<<: *published, task: shuffled}
  random_sorted: {<<: *published, init: random}
  random_shuffled: {<<: *published, task: shuffled, init: random}
  epochs_350: {<<: *published, task: shuffled, init: random, epochs: 350}

  # The same rule, well started: the default mnist38_mlp.
  units_100: &good {<<: *published, task: shuffled, init: random, shuffle: true, bias_rate: null, epochs: 20}
  units_10: {<<: *good, hidden: [10]}
  units_30: {<<: *good, hidden: [30]}
  units_300: {<<: *good, hidden: [300]}
  held_20: {<<: *good, task: holdout_20}
  held_30: {<<: *good, task: holdout_30}
  held_ten_times: {<<: *good, task: ten_holdouts}
  ten_outputs: {<<: *good, task: ten_digits}

  # Its comparison, on shared folds.
  mlp: {<<: *good, task: ten_folds}
  logistic: {task: ten_folds, kind: ova}
  naive_bayes: {task: ten_folds, kind: naive_bayes}
  rnn: {task: ten_folds, kind: rnn}
  rnn_ten_digits: {task: ten_digits, kind: rnn}

table:
  - what: "B: equal start, sorted rows, 32 and 33 epochs (TP/TN/FP/FN)"
    models: [epochs_32, epochs_33]
    show: counts
    published: 682/0/714/0
    reason: >-
      Study B's network calls every image an eight after 100 and 3,000 epochs, and its row order is
      not stated. With all threes first, ours gives the same counts, but starts to recover in epoch
      33.
  - what: "B: 99 epochs, equal start: sorted, shuffled"
    models: [equal_sorted, equal_shuffled]
    published: "0.4885"
    reason: Hidden units that start equal stay equal, so all 100 act as one.
  - what: "B: 99 epochs, random start: sorted, shuffled"
    models: [random_sorted, random_shuffled]
    published: "0.8345"
    reason: Study B's row order is unknown. Its figure lies between these two.
  - what: "B: 350 epochs, random start, shuffled"
    models: [epochs_350]
    published: "0.9878"
    reason: One holdout of 1,396 rows is uncertain by about 0.006 either way.
  - what: "B, well started, 20 epochs: 10, 30, 100 and 300 hidden units"
    models: [units_10, units_30, units_100, units_300]
  - what: "B, well started: holdouts of 10, 20 and 30%"
    models: [units_100, held_20, held_30]
  - what: "B, well started: ten 10% holdouts, true 10-fold"
    models: [held_ten_times, mlp]
    reason: What Study B calls ten folds is ten random holdouts.
  - what: "B, well started: ten outputs on all ten digits"
    models: [ten_outputs]
    reason: Study B tried this, and reports no figure.
  - what: "B, 10-fold: Naive Bayes"
    models: [naive_bayes]
    published: 0.92, 0.926
    reason: >-
      Study B gives two rates. Ours is the accuracy over ten folds, with pixels binarized above 0.
  - what: "B, 10-fold: logistic regression, MLP, RNN"
    models: [logistic, mlp, rnn]
    published: logistic is best
    reason: On shared folds, a well-started network beats logistic regression.
  - what: "B, 10-fold AUC: Naive Bayes, logistic, MLP, RNN"
    models: [naive_bayes, logistic, mlp, rnn]
    show: auc
  - what: "B: the RNN on all ten digits"
    models: [rnn_ten_digits]
    reason: Study B says only that its RNN is slow.
