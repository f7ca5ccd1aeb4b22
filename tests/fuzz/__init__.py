"""The differential fuzzer. docs/maintaining/testing.md describes it."""
