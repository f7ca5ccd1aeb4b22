"""Running the reproducers that stand beside the rows of cudnn_py/runtime/faults."""
