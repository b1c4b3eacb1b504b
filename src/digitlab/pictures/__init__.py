"""Cleaning a picture of handwriting, and bringing any image to the style of a model's own.

`polarity` tells light ink from dark, `ink` measures it, `ruling` erases printed lines, and
`strokes` keeps what a pen made. `lines` sorts the strokes into lines of writing, and `symbols`
gathers one symbol's. `styling` makes that look like a training image, and `preparation` leads a
picture of one symbol through all the steps.

These are rules, not learned. What is a digit, and where one ends, is decided in `digitlab.ocr`.
"""
