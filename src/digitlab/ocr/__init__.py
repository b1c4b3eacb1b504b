"""The number reader behind `digitlab read`: from a picture of handwriting to its text.

`digitlab.pictures` suggests where the lines of writing run. `strips` cuts each out, `network`
names the symbols along it, and `decoding` turns its answers into symbols with boxes. `reading`
leads a picture through those steps. docs/reading.md explains them, and the network's training.
"""
