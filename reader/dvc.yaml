# The pipeline that trains the packaged number reader. `make reader` runs all of it.
#
#   examples -> train -> evaluate
#
# This folder is a DVC project of its own, so the main pipeline never runs it or asks for its files.

stages:
  fingerprints:
    desc: Hash each layer of src/digitlab that the other stages use, into data/code/<layer>
    cmd: cd .. && python -m reader.fingerprints
    always_changed: true
    outs:
      - data/code: {cache: false}

  examples:
    desc: Make up pictures of handwritten lines, and cut them into the network's input
    cmd: cd .. && python -m reader.examples
    params: [seed, examples]
    deps: [../data/raw/mnist, forms.txt,
           examples.py, made_up.py, glyphs.py, handwriting.py, paper.py, camera.py,
           ../src/digitlab/ocr/strips.py, ../src/digitlab/ocr/recognizer.py,
           data/code/core, data/code/data, data/code/readers]
    outs:
      - data/examples: {cache: false} # a gigabyte, which is quicker to make than to fetch

  train:
    desc: Fit the network with digitlab's own layers and compiler, and put it into the package
    cmd: cd .. && python -m reader.train
    params: [seed, train]
    deps: [data/examples,
           train.py, targets.py, ../src/digitlab/ocr/recognizer.py, data/code/core, data/code/models]
    outs:
      # `persist` keeps the old weights until the new ones are written.
      - ../src/digitlab/ocr/weights.npz: {cache: false, persist: true}

  evaluate:
    desc: Score the whole reader on made-up pictures of digits that it was not trained on
    cmd: cd .. && python -m reader.evaluate
    params: [seed, evaluate]
    deps: [../src/digitlab/ocr/weights.npz, ../data/raw/mnist, forms.txt,
           evaluate.py, examples.py, made_up.py, glyphs.py, handwriting.py, paper.py, camera.py,
           data/code]
    metrics:
      - metrics.json: {cache: false}
