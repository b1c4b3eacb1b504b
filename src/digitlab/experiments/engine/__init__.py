"""The sweep engine: running dvc.yaml for many settings at once, with the results that DVC gives.

`dvc exp run` takes seconds for each experiment, mostly to start processes and to rewrite dvc.lock.
The engine saves that time where it can be sure of the result, and leaves every other stage to DVC.
One setting of the params is called a point. In the order in which a point meets them:

    opening          sets up all of the following, and clears it away
    snapshot         a copy of the project as it was at the start, and the commits made from that
    definitions      each stage as its dvc.yaml defines it, and who may run it
    stage_graph      the order of a point's stages, and which of them the sweep needs
    sources          the code and data that no stage makes
    stage_runner     finds a stage's outputs in dvc.lock or the run cache, or has it run, once
    workspaces       the copies of the snapshot that stages run in
    workers          the pool of processes that run them; `worker_process` is what runs in one
    store            DVC's cache, which gets all outputs
    placeholders     what stands for the outputs of a stage that the sweep does not need
    lock_text        writes dvc.lock
    sweep_runner     takes each point through the above, and records it as an experiment
"""
