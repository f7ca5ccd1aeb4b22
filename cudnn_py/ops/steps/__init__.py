"""Steps that routes share.

All but `arithmetic` and `attending` take regions of any float types, strides, alignment and size.
"""
