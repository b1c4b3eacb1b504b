"""Telling a dataset file's format from its first bytes, whatever the file is called."""

import re

from digitlab.core.errors import DigitlabError
from digitlab.readers.access import File, start_of

# How a file of each format starts. The first pattern that matches decides.
_FORMATS = {
    rb"\0\0[\x08-\x0e]": "IDX",
    rb"(?s)MATLAB.{118}\x00\x02IM|\x89HDF": "HDF5",
    rb"MATLAB \d": "MAT",
    rb"(?s)PK\x03\x04.{26,300}?\.npy|\x93NUMPY": "NumPy",
    rb"PAR1": "Parquet",
    rb"(?i)(\xef\xbb\xbf)?(%.*\n|\s)*@relation\s": "ARFF",
    # The first line of index:value pairs may follow comments, or blank images: a label alone.
    rb"(#.*\n|[-+.\d]+ *\r?\n)*[-+.\d]+\s+\d+:\S+\s+\d+:": "LIBSVM",
}
# How files start that are often mistaken for data, and what to tell the user.
_REFUSALS = {
    rb"\s*\Z": "the file is empty. Fetch or save it again.",
    rb"(?i)\W*<(!doctype|html|head|\?xml)": "this is a web page, not data. Fetch the file again.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not data. Run `git lfs pull`.",
    rb"Octave-1|# Created by Octave": "this is Octave's own format. Save it with `save -v7`.",
    rb"PK\x03\x04": "this is a zip archive or a workbook. Name it .zip, or save it as CSV.",
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code. Save it with numpy.savez.",
    rb"(?s)\xff\xfe|\xfe\xff|.{,511}\0": "this is not UTF-8, nor a known format. Save it as CSV.",
}
_FEWEST_PIXELS = 16  # a row with fewer numbers is no image


def format_of(file: File) -> str:
    """Return the name of the file's format. Any text that is no other format is a "text table"."""
    start = start_of(file)
    for pattern, name in _FORMATS.items():
        if re.match(pattern, start):
            return name
    for pattern, message in _REFUSALS.items():
        if re.match(pattern, start):
            raise DigitlabError(f"{file.path}: {message}")
    return "text table"


def could_hold_images(file: File) -> bool:
    """Whether a file is binary, is ARFF, or has a long row of numbers.

    This is false for notes, and for the lists of names or labels that often lie beside pictures.
    """
    start = start_of(file)
    if b"\0" in start or b"@relation" in start.lower():
        return True
    # A line's numbers are counted by their last digits, which no further text follows in the cell.
    number_ends = (re.findall(rb"\d(?![^\s,;|\"])", line) for line in start.splitlines())
    return any(len(ends) >= _FEWEST_PIXELS for ends in number_ends)
