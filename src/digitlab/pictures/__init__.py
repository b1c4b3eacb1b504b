"""Finding the digits in a picture, and bringing any image to a model's style.

A picture goes through `ink`, `ruling`, `layout`, `touching` and `styling`; `preparation` leads it.
"""
