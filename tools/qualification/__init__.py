"""Finding out, on a GPU, whether a release of cuDNN is safe with cudnn_py."""
