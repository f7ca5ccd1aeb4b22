"""The fuzzer for graphs: `python -m tests.fuzz.graphs`. See docs/stress.md."""
