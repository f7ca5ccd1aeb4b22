"""The faults of convolution."""

from cudnn_py.runtime.faults.fault import ON_H100, REPORTED, Fault

TABLE = (
    Fault(
        name="convolution-3d-bfloat16",
        condition="3-D convolution in bfloat16",
        effect="some kernels give wrong values",
        route="Graph refuses it; Convolution goes through float32; or use cuDNN 9.15 or later",
        evidence=REPORTED,
        versions=((9, 8), (9, 14)),
    ),
    Fault(
        name="convolution-minus-infinity",
        condition="a float16 convolution on engine 47, or with a bias on engine 32",
        effect="a result that is -inf, or overflows to it, comes out as 0",
        route="Graph and the operations pass over those engines. ConvolutionDescriptor leaves the kernel to cuDNN",
        evidence=ON_H100,
    ),
    Fault(
        name="convolution-relu-nan",
        condition="a 1x1 convolution with a bias and a ReLU on engine 39",
        effect="some of its kernels give 0 for NaN",
        route="Graph and the operations pass over that engine",
        evidence=ON_H100,
    ),
    Fault(
        name="convolution-winograd-nan",
        condition="a half-type convolution or its data gradient on a Winograd engine",
        effect="some of their kernels give -inf for NaN and inf",
        route="Graph and the operations pass over those engines",
        evidence=ON_H100,
    ),
)
