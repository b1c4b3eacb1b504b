"""Cleaning a picture of handwriting, and bringing any image to the style of a model's own.

`ink` tells ink from paper, `ruling` erases printed lines, and `strokes` keeps what a pen made.
`lines` sorts the strokes into lines of writing. `styling` makes a symbol look like a training
image, and `preparation` leads a picture of one symbol through all of that.

These are rules, not learned. What is a digit, and where one ends, is decided in `digitlab.ocr`.
"""
