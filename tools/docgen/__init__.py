"""The parts of `gen_docs.py`: finding the public names, and writing them out."""
