"""The results of a run: their file, targets, tables and chart. None of this needs a GPU or PyTorch."""
