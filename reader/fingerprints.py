"""The stage that hashes the package's code for the other stages: python -m reader.fingerprints

They cannot list the package's folders as deps. DVC ignores nothing outside its own project, so it
would hash their __pycache__ too.
"""

from digitlab.core.files import source_digest, write_text
from reader import settings

if __name__ == "__main__":
    for layer in "core", "data", "pictures", "readers", "ocr", "models":
        write_text(settings.FINGERPRINTS / layer, source_digest(layer) + "\n")
