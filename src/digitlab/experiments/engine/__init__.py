"""The sweep engine: runs dvc.yaml for many settings at once, with the results that DVC would give.

`digitlab sweep`, `study` and `promote` use it. `dvc exp run` takes seconds for each experiment,
mostly to start processes and to rewrite dvc.lock. The engine saves that time where it can be sure
of the result, and leaves every other stage to DVC.

One setting of the params is called a *point*. These are the modules, in the order in which a point
meets them:

    startup          sets up all of the following, and clears it away afterwards
    snapshot         copies the project at the start, and makes each experiment's commit from that
    definitions      reads the stages from dvc.yaml, and decides which the engine may run itself
    stage_graph      orders a point's stages, and decides which of them the sweep needs
    sources          hashes the code and data that no stage writes
    stage_runner     finds a stage's outputs in dvc.lock or DVC's run cache, or has the stage run
    working_copies   are the copies of the snapshot that stages run in
    workers          are the processes that run stages; `worker_process` is the code inside one
    store            puts all outputs into DVC's cache
    placeholders     stand in for the outputs of a stage that the sweep skips, such as figures
    lock_text        writes the point's dvc.lock
    sweep_runner     takes each point through all this, and records it as a DVC experiment
"""
