"""The parts of `gen_docs.py` and of the site: finding the public names, and writing them out."""
