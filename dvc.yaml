# `validate` hands each stage a file in data/validated, with its part of the params and a hash of the
# code that all stages share: core, data and project/pipeline. Up to `train`, a stage lists only the
# other layers that it imports, so an edit to a figure or a reader retrains nothing.
# data/validated/source is a hash of all the package's code. tests/test_pipeline.py checks the lists.

stages:
  validate:
    cmd: python -m stages.validate
    deps: [params.yaml, stages/validate.py, src/digitlab, custom]
    outs:
      - data/validated: {persist: true} # so never taken from the run cache: it also tidies up

  # MNIST is no dep, so that a project can drop it. The stage checks its images by their hash.
  rebuild_ex3:
    cmd: python -m stages.rebuild_ex3
    deps: [data/validated/rebuild_ex3, stages/rebuild_ex3.py,
           src/digitlab/readers, src/digitlab/pictures]
    outs: [data/generated/ex3]

  ingest:
    foreach: ${datasets}
    do:
      cmd: python -m stages.ingest ${key}
      params: ["datasets.${key}"]
      deps: ["data/validated/ingest/${key}", "${item.path}", stages/ingest.py,
             src/digitlab/readers, src/digitlab/pictures]
      outs: ["data/datasets/${key}"]

  gather:
    cmd: python -m stages.gather
    deps: [data/validated/gather, data/datasets, stages/gather.py]
    outs: [data/gathered]

  subset:
    foreach: ${tasks}
    do:
      cmd: python -m stages.subset ${key}
      deps: ["data/validated/subset/${key}", "data/datasets/${item.dataset}", stages/subset.py]
      outs: ["data/tasks/${key}/subset"]

  split:
    foreach: ${tasks}
    do:
      cmd: python -m stages.split ${key}
      deps: ["data/validated/split/${key}", "data/tasks/${key}/subset", "data/gathered/${key}",
             stages/split.py, src/digitlab/pictures]
      outs: ["data/tasks/${key}/split"]

  train:
    foreach: ${models}
    do:
      cmd: python -m stages.train ${key}
      params: [seed, "models.${key}"]
      deps: ["data/validated/train/${key}",
             "data/tasks/${item.task}/subset", "data/tasks/${item.task}/split",
             stages/train.py, src/digitlab/models, src/digitlab/training, custom]
      outs: ["data/models/${item.task}/${key}"]

  score:
    foreach: ${tasks}
    do:
      cmd: python -m stages.score ${key}
      deps: ["data/validated/score/${key}", "data/tasks/${key}", "data/models/${key}",
             stages/score.py, src/digitlab]
      outs:
        - metrics/tasks/${key}.json: {cache: false}
        - data/points/${key}.json

  evaluate:
    cmd: python -m stages.evaluate
    deps: [params.yaml, metrics/tasks, data/points, stages/evaluate.py, data/validated/source]
    outs:
      - metrics/summary.json: {cache: false}
      - metrics/tables: {cache: false}
      - metrics/curves: {cache: false}

  plot:
    foreach: ${tasks}
    do:
      cmd: python -m stages.plot ${key}
      # The task's results hold the hash of each of its models.
      deps: ["metrics/tasks/${key}.json", "data/tasks/${key}",
             stages/plot.py, data/validated/source]
      outs:
        - plots/tasks/${key}: {persist: true} # the figures of an unchanged model are kept

  report:
    cmd: python -m stages.report
    deps: [params.yaml, metrics/tasks, plots/tasks,
           stages/report.py, data/validated/source, src/digitlab/reporting/templates]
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
