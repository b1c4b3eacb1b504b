# Study A: one-vs-all logistic regression on ex3data. docs/studies.md has the method and the table.

tasks:
  all_rows: {dataset: ex3, subset: {digits: all}, split: {method: resubstitution}}
  split_70_30: {dataset: ex3, subset: {digits: all}, split: {method: holdout, holdout: 0.3}}

models:
  published: &published
    {task: all_rows, kind: ova, solver: gd, l2: 1.0, learning_rate: 1.0e-4, iterations: 100000}
  optimum: &optimum {task: all_rows, kind: ova, solver: newton, l2: 1.0}
  published_70_30: {<<: *published, task: split_70_30}
  optimum_70_30: {<<: *optimum, task: split_70_30}

table:
  - what: "A: 100,000 steps of 0.0001, scored on its training rows"
    models: [published]
    published: "0.838"
    reason: Study A scored 1,000 random training rows; we score all 5,000.
  - what: "A: the optimum, scored on its training rows"
    models: [optimum]
    reason: Study A's gradient descent stops far from the optimum.
  - what: "A: 100,000 steps, then the optimum, on a 70/30 split"
    models: [published_70_30, optimum_70_30]
    reason: Study A recommends this split, and reports no figure.
