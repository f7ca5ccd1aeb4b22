"""Whole models that train with either `torch.nn.functional` or `cudnn_py.torch`, for the benchmarks and the tests.

Each takes `functions`: one of those two modules, or a `Counted` around one.
"""
