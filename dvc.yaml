#   rebuild_ex3 -> ingest -> subset -> split -> train -> score -+-> evaluate
#                                                 ^        ^    +-> plot -> report
#                                                 validate-+
#
# `foreach` makes a stage for each dataset, task or model in params.yaml, such as train@ex3_mlp.
# A stage's deps are the data that it reads, and then the code that it runs.

stages:
  validate: # it stands first, so that a bad setting stops the run before any work
    desc: Check params.yaml, and remove the outputs of entries that have left it
    cmd: python -m stages.validate
    deps: [params.yaml, custom,
           stages/validate.py, src/digitlab/core, src/digitlab/data, src/digitlab/pictures,
           src/digitlab/readers, src/digitlab/models, src/digitlab/training, src/digitlab/project]
    outs:
      # What `params:` cannot say. DVC takes 1 and 1.0 for one value, and cannot make custom/ a dep
      # of only the models that use it. So each model gets a file here that changes with both.
      # `persist` keeps DVC from restoring this from its run cache, which would skip the removing.
      - data/validated: {persist: true}

  rebuild_ex3:
    desc: Make the course's ex3data out of MNIST, if a dataset uses it
    cmd: python -m stages.rebuild_ex3
    params: [datasets]
    # It reads data/raw/mnist, and refuses any images but MNIST's own. That folder is no dep, so
    # that a project without ex3 can delete it.
    deps: [stages/rebuild_ex3.py, src/digitlab/core, src/digitlab/data, src/digitlab/pictures,
           src/digitlab/readers, src/digitlab/project/pipeline]
    outs: [data/generated/ex3]

  ingest:
    foreach: ${datasets}
    do:
      desc: Read a dataset, in whatever format, into arrays of images and labels
      cmd: python -m stages.ingest ${key}
      params: ["datasets.${key}"]
      deps: ["${item.path}",
             stages/ingest.py, src/digitlab/core, src/digitlab/data, src/digitlab/pictures,
             src/digitlab/readers, src/digitlab/project]
      outs: ["data/datasets/${key}"]

  subset:
    foreach: ${tasks}
    do:
      desc: Take a task's classes out of its dataset, and set the threshold to binarize at
      cmd: python -m stages.subset ${key}
      params: [seed, "tasks.${key}"]
      deps: ["data/datasets/${item.dataset}",
             stages/subset.py, src/digitlab/core, src/digitlab/data, src/digitlab/project/pipeline]
      outs: ["data/tasks/${key}/subset"]

  split:
    foreach: ${tasks}
    do:
      desc: Divide a task's rows into folds, and add those of also_train and also_test
      cmd: python -m stages.split ${key}
      params: [seed, "tasks.${key}"]
      # also_train and also_test may name any dataset.
      deps: ["data/tasks/${key}/subset", data/datasets,
             stages/split.py, src/digitlab/core, src/digitlab/data, src/digitlab/pictures,
             src/digitlab/mixing, src/digitlab/project/pipeline]
      outs: ["data/tasks/${key}/split"]

  train:
    foreach: ${models}
    do:
      desc: Fit a model on every fold, and predict the held-out rows
      cmd: python -m stages.train ${key}
      params: [seed, "models.${key}"]
      deps: ["data/tasks/${item.task}/subset", "data/tasks/${item.task}/split",
             "data/validated/models/${key}.json",
             stages/train.py, src/digitlab/core, src/digitlab/data, src/digitlab/models,
             src/digitlab/training, src/digitlab/project/pipeline]
      outs: ["data/models/${item.task}/${key}"]

  score:
    foreach: ${tasks}
    do:
      desc: Score the predictions of a task's models, and test their differences
      cmd: python -m stages.score ${key}
      # The validated file has the params of the task's models, which are stored with their scores.
      deps: ["data/models/${key}", "data/tasks/${key}", "data/validated/tasks/${key}.json",
             stages/score.py, src/digitlab/core, src/digitlab/data, src/digitlab/evaluation,
             src/digitlab/project]
      outs:
        - metrics/tasks/${key}.json: {cache: false}
        - data/points/${key}.json # of the ROC and training curves

  evaluate:
    desc: Join the tasks' scores into the summary, the tables and the curves that DVC shows
    cmd: python -m stages.evaluate
    deps: [metrics/tasks, data/points, params.yaml,
           stages/evaluate.py, src/digitlab/core, src/digitlab/data, src/digitlab/evaluation,
           src/digitlab/project]
    outs:
      - metrics/summary.json: {cache: false}
      - metrics/tables: {cache: false}
      - metrics/curves: {cache: false}

  plot:
    foreach: ${tasks}
    do:
      desc: Draw a task's samples and curves, and each model's mistakes and weights
      cmd: python -m stages.plot ${key}
      deps: ["metrics/tasks/${key}.json", "data/models/${key}", "data/tasks/${key}",
             stages/plot.py, src/digitlab/core, src/digitlab/data, src/digitlab/evaluation,
             src/digitlab/reporting, src/digitlab/project]
      outs:
        - plots/tasks/${key}: {persist: true} # the figures of an unchanged model are kept

  report:
    desc: Put all scores, figures and settings on one page
    cmd: python -m stages.report
    deps: [metrics/tasks, plots/tasks, params.yaml,
           stages/report.py, src/digitlab/core, src/digitlab/data, src/digitlab/evaluation,
           src/digitlab/reporting, src/digitlab/project]
    outs:
      - plots/report.html
      - plots/summary.md: {cache: false}
      - plots/overview.png: {cache: false}

metrics:
  - metrics/summary.json

plots:
  - metrics/curves/confusion.csv:
      {title: Confusion, template: stages/templates/confusion.json, x: predicted, y: actual}
  - metrics/curves/roc.csv:
      {title: ROC, template: stages/templates/roc.json, x: false_positive_rate, y: true_positive_rate}
  - metrics/curves/training.csv:
      {title: Training loss, template: stages/templates/training.json, x: step, y: loss}

artifacts: # the shipped models, by name, for `dvc artifacts get`
  mnist38_ova: {type: model, path: data/models/mnist38/mnist38_ova}
  mnist38_mlp: {type: model, path: data/models/mnist38/mnist38_mlp}
  mnist38_nb: {type: model, path: data/models/mnist38/mnist38_nb}
  ex3_ova: {type: model, path: data/models/ex3/ex3_ova}
  ex3_mlp: {type: model, path: data/models/ex3/ex3_mlp}
  mnist10_ova: {type: model, path: data/models/mnist10/mnist10_ova}
  mnist10_mlp: {type: model, path: data/models/mnist10/mnist10_mlp}
  mnist10_cnn: {type: model, path: data/models/mnist10/mnist10_cnn}
