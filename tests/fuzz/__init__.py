"""The differential fuzzer. docs/stress.md describes it."""
