# Each stage lists the code that it imports and no more, so that editing a figure retrains nothing.
# tests/test_pipeline.py checks these lists.

stages:
  validate:
    cmd: python -m stages.validate
    params:
      - params.yaml:
    deps: [stages/__init__.py, stages/validate.py, src/digitlab/core, src/digitlab/data,
           src/digitlab/readers, src/digitlab/models, src/digitlab/training, src/digitlab/project,
           custom]
    outs: [data/validated]

  rebuild_ex3:
    cmd: python -m stages.rebuild_ex3
    deps: [data/validated, data/raw/mnist,
           stages/__init__.py, stages/rebuild_ex3.py, src/digitlab/core, src/digitlab/data,
           src/digitlab/readers, src/digitlab/project/pipeline]
    outs: [data/generated/ex3]

  ingest:
    foreach: ${datasets}
    do:
      cmd: python -m stages.ingest ${key}
      params: ["datasets.${key}"]
      deps: [data/validated, "${item.path}",
             stages/__init__.py, stages/ingest.py, src/digitlab/core, src/digitlab/data,
             src/digitlab/readers, src/digitlab/project/pipeline]
      outs: ["data/datasets/${key}"]

  subset:
    foreach: ${tasks}
    do:
      cmd: python -m stages.subset ${key}
      params: [seed, "tasks.${key}.subset"]
      deps: [data/validated, "data/datasets/${item.dataset}",
             stages/__init__.py, stages/subset.py, src/digitlab/core, src/digitlab/data,
             src/digitlab/project/pipeline]
      outs: ["data/tasks/${key}/subset"]

  split:
    foreach: ${tasks}
    do:
      cmd: python -m stages.split ${key}
      params: [seed, "tasks.${key}.split"]
      deps: [data/validated, "data/tasks/${key}/subset",
             stages/__init__.py, stages/split.py, src/digitlab/core, src/digitlab/data,
             src/digitlab/project/pipeline]
      outs: ["data/tasks/${key}/split"]

  train:
    foreach: ${models}
    do:
      cmd: python -m stages.train ${key}
      params: [seed, "models.${key}"]
      deps: [data/validated, "data/tasks/${item.task}/subset", "data/tasks/${item.task}/split",
             stages/__init__.py, stages/train.py, src/digitlab/core, src/digitlab/data,
             src/digitlab/models, src/digitlab/training, src/digitlab/project/pipeline, custom]
      outs: ["data/models/${item.task}/${key}"]

  evaluate:
    cmd: python -m stages.evaluate
    params: [seed, headline, datasets, tasks, models]
    deps: [data/tasks, data/models,
           stages/__init__.py, stages/evaluate.py, src/digitlab/core, src/digitlab/data,
           src/digitlab/training, src/digitlab/evaluation, src/digitlab/project]
    outs:
      - metrics/summary.json: {cache: false}
      - metrics/tasks: {cache: false}
      - metrics/tables: {cache: false}
      - metrics/curves: {cache: false}

  plot:
    foreach: ${tasks}
    do:
      cmd: python -m stages.plot ${key}
      deps: ["metrics/tasks/${key}.json", "data/tasks/${key}", "data/models/${key}",
             stages/__init__.py, stages/plot.py, src/digitlab/core, src/digitlab/data,
             src/digitlab/training, src/digitlab/evaluation, src/digitlab/reporting,
             src/digitlab/project]
      outs: ["plots/tasks/${key}"]

  report:
    cmd: python -m stages.report
    params: [seed, headline, datasets, tasks, models]
    deps: [metrics/tasks, plots/tasks,
           stages/__init__.py, stages/report.py, src/digitlab/core, src/digitlab/data,
           src/digitlab/training, src/digitlab/evaluation, src/digitlab/reporting,
           src/digitlab/project]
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
