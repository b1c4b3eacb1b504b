seed: 0
headline: pair_mlp
datasets:
  cut:
    path: data/raw/cut.npz
tasks:
  pair:
    dataset: cut
    subset:
      digits:
      - 3
      - 8
      binarize: true
    split:
      method: kfold
      folds: 3
      holdout: 0.2
  held:
    dataset: cut
    subset:
      digits:
      - 4
      - 7
      - 9
      max_rows: 150
    split:
      method: holdout
models:
  pair_mlp:
    task: pair
    kind: mlp
    hidden:
    - 20
    epochs: 4
    batch_size: 16
    l2: 0.0
  held_ova:
    task: held
    kind: ova
    solver: gd
    iterations: 200
