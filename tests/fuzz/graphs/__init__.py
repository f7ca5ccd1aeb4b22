"""The fuzzer for graphs: `python -m tests.fuzz.graphs`. See docs/maintaining/testing.md."""
