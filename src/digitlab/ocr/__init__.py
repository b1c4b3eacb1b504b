"""The number reader behind `digitlab read`: from a picture of handwriting to its text.

`digitlab.pictures` suggests where the lines of writing run. `strips` cuts each out, `recognizer`
names the symbols along it, and `detections` joins its answers into symbols with boxes. `layout` and
`reading` lead a picture through those steps. docs/reading.md explains them, and the training.
"""
