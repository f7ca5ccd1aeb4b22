"""A deep-learning framework in one file, trained on scikit-learn's digits. Needs a GPU, CuPy, scikit-learn and tqdm.

CuPy supplies the arrays and the optimizer's kernel, and cudnn_py the layers. docs/guides/frameworks.md explains it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import cudnn_py as dnn

try:
    dnn.Handle().close()
    import cupy
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from tqdm import tqdm
except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
    print(f"No kernel ran: {error.reason}")
    sys.exit()
except ImportError as error:
    print(f"No kernel ran: this example needs CuPy, scikit-learn and tqdm ({error})")
    sys.exit()

SEED, BATCH, EPOCHS, RATE, HEADS = 0, 64, 30, 0.02, 4
HELD_OUT, TARGET = 7 * BATCH, 0.97

# The framework


@dataclass(eq=False)
class Tensor:
    data: Any  # a CuPy array, or a dnn.TensorSpec while shapes are inferred
    needs_grad: bool = False
    grad: Any = None


class Node(NamedTuple):
    """One call of an operation. They all have the same methods, so the autograd needs no other kind of node."""

    op: Any
    inputs: dict[str, Tensor]
    output: Tensor
    saved: Any

    def backward(self) -> None:
        needs = [name for name, tensor in self.inputs.items() if tensor.needs_grad]
        arrays = {name: tensor.data for name, tensor in self.inputs.items()}
        grads = self.op.backward(self.output.grad, **arrays, y=self.output.data, saved=self.saved, needs=needs)
        for name in needs:
            tensor, grad = self.inputs[name], getattr(grads, name)
            tensor.grad = grad if tensor.grad is None else tensor.grad + grad


class Tape:
    """Runs operations, and remembers them for `backward`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def __call__(self, op: Any, **inputs: Tensor) -> Tensor:
        arrays = {name: tensor.data for name, tensor in inputs.items()}
        if any(isinstance(array, dnn.TensorSpec) for array in arrays.values()):
            return Tensor(op.infer(**arrays))
        y, saved = op.forward(**arrays)
        output = Tensor(y, any(tensor.needs_grad for tensor in inputs.values()))
        self.nodes.append(Node(op, inputs, output, saved))
        return output

    def backward(self, output: Tensor, grad: Any) -> None:
        output.grad = grad
        while self.nodes:
            node = self.nodes.pop()
            if node.output.needs_grad and node.output.grad is not None:
                node.backward()


class Grads(NamedTuple):
    x: Any


@dataclass(frozen=True)
class Reshape:
    """The framework's own operations take the same form as cudnn_py's."""

    shape: tuple[int, ...]

    def infer(self, x: Any) -> dnn.TensorSpec:
        return dnn.TensorSpec(self.shape, x.dtype)

    def forward(self, x: Any) -> tuple[Any, tuple[()]]:
        return x.reshape(self.shape), ()

    def backward(self, dy: Any, x: Any, **_: Any) -> Grads:
        return Grads(dy.reshape(x.shape))


@dataclass(frozen=True)
class Transpose:
    """Swaps the last two axes, into a new array of `dtype`."""

    dtype: str

    def infer(self, x: Any) -> dnn.TensorSpec:
        return dnn.TensorSpec((*x.shape[:-2], x.shape[-1], x.shape[-2]), self.dtype)

    def forward(self, x: Any) -> tuple[Any, tuple[()]]:
        return x.swapaxes(-1, -2).astype(self.dtype, order="C"), ()

    def backward(self, dy: Any, x: Any, **_: Any) -> Grads:
        return Grads(dy.swapaxes(-1, -2).astype(x.dtype, order="C"))


class Momentum:
    """Gradient descent. The rate is an array, since a captured step would keep a Python number for good."""

    kernel = cupy.ElementwiseKernel(
        "float32 grad, float32 rate",
        "float32 velocity, float32 weight",
        "velocity = 0.9f * velocity + grad; weight -= rate * velocity",
        "momentum",
    )

    def __init__(self, tensors: list[Tensor]) -> None:
        self.velocities = {tensor: cupy.zeros(tensor.data.shape, "float32") for tensor in tensors if tensor.needs_grad}
        self.rate = cupy.zeros((), "float32")

    def step(self) -> None:
        for tensor, velocity in self.velocities.items():
            self.kernel(tensor.grad, self.rate, velocity, tensor.data)
            tensor.grad = None


class Captured:
    """A function's kernels as one CUDA graph. Each replay reads the same arrays and overwrites `result`."""

    def __init__(self, function: Callable[[], Any], stream: Any) -> None:
        # The graph goes on using every temporary and workspace, so their pool must serve nothing else.
        self.pool, self.stream = cupy.cuda.MemoryPool(), stream
        with stream, cupy.cuda.using_allocator(self.pool.malloc):
            function()  # creates the handle and plans, before the capture
            stream.begin_capture()
            self.result = function()
            self.graph = stream.end_capture()

    def replay(self) -> None:
        self.graph.launch(self.stream)


# The model


class Network:
    """Two convolutions with batch norm, attention among the 16 places of the feature map, and a classifier.

    A layer makes its tensors when it first sees its input's shape, so a pass over a spec builds the network.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.tensors: dict[str, Tensor] = {}

    def weight(self, name: str, *shape: int) -> Tensor:
        if name not in self.tensors:
            values = self.rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
            self.tensors[name] = Tensor(cupy.asarray(values.astype("float32")), needs_grad=True)
        return self.tensors[name]

    def vector(self, name: str, size: int, value: float, needs_grad: bool = True) -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = Tensor(cupy.asarray(np.full(size, value, "float32")), needs_grad)
        return self.tensors[name]

    def block(self, run: Tape, name: str, x: Tensor, channels: int, stride: int, training: bool) -> Tensor:
        weight = self.weight(f"{name}.weight", channels, x.data.shape[1], 3, 3)
        return run(
            dnn.BatchNorm(training=training, activation="relu"),
            x=run(dnn.Convolution(stride=stride, padding=1), x=x, weight=weight),
            scale=self.vector(f"{name}.scale", channels, 1),
            bias=self.vector(f"{name}.bias", channels, 0),
            running_mean=self.vector(f"{name}.mean", channels, 0, needs_grad=False),
            running_var=self.vector(f"{name}.var", channels, 1, needs_grad=False),
        )

    def attention(self, run: Tape, x: Tensor) -> Tensor:
        batch, channels, height, width = x.data.shape
        heads = {}
        for name in "qkv":
            projected = run(dnn.Convolution(), x=x, weight=self.weight(name, channels, channels, 1, 1))
            split = run(Reshape((batch, HEADS, channels // HEADS, height * width)), x=projected)
            heads[name] = run(Transpose("float16"), x=split)  # half types get the fused kernel
        mixed = run(Transpose("float32"), x=run(dnn.ScaledDotProductAttention(), **heads))
        return run(dnn.Elementwise(mode="add"), a=x, b=run(Reshape(x.data.shape), x=mixed))

    def __call__(self, run: Tape, x: Tensor, training: bool) -> Tensor:
        """The log-probability of each digit."""
        x = self.block(run, "first", x, 32, 1, training)
        x = self.block(run, "second", x, 64, 2, training)
        x = self.attention(run, x)
        batch, features = x.data.shape[0], math.prod(x.data.shape[1:])
        x = run(Reshape((batch, features)), x=x)
        x = run(dnn.Linear(), x=x, weight=self.weight("classes", 10, features), bias=self.vector("prior", 10, 0))
        return run(dnn.Softmax(log=True), x=x)


# Training


def train(network: Network, images: Any, labels: Any, stream: Any, rng: np.random.Generator) -> None:
    x, dy = cupy.zeros((BATCH, *images.shape[1:]), "float32"), cupy.zeros((BATCH, 10), "float32")
    optimizer = Momentum(list(network.tensors.values()))

    def step() -> Any:
        tape = Tape()
        log_probabilities = network(tape, Tensor(x), training=True)
        tape.backward(log_probabilities, dy)
        optimizer.step()
        return log_probabilities.data

    captured = Captured(step, stream)
    # The loss is summed over the batch, which keeps attention's gradients well within the range of float16.
    targets = 0.9 * np.eye(10, dtype="float32")[labels] + 0.01  # smoothed, against overfitting
    loss_gradients, steps = -targets, len(images) // BATCH
    rates = np.linspace(RATE / BATCH, 0, EPOCHS * steps).reshape(EPOCHS, steps)
    with tqdm(rates, desc="training", unit="epoch") as progress:
        for epoch_rates in progress:
            batches = rng.permutation(len(images))[: steps * BATCH].reshape(steps, BATCH)
            epoch_x, epoch_dy = cupy.asarray(images[batches]), cupy.asarray(loss_gradients[batches])
            for number, rate in enumerate(epoch_rates):
                cupy.copyto(x, epoch_x[number])
                cupy.copyto(dy, epoch_dy[number])
                optimizer.rate.fill(float(rate))
                captured.replay()
            loss = (cupy.asnumpy(captured.result) * loss_gradients[batches[-1]]).sum() / BATCH  # waits for the stream
            progress.set_postfix(loss=f"{loss:.4f}")


def predict(network: Network, images: Any) -> Any:
    batches = (Tensor(cupy.asarray(images[start : start + BATCH])) for start in range(0, len(images), BATCH))
    return np.concatenate([cupy.asnumpy(network(Tape(), x, training=False).data).argmax(1) for x in batches])


def main() -> None:
    digits, rng = load_digits(), np.random.default_rng(SEED)
    images = (digits.images[:, None] / 16).astype("float32")
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=HELD_OUT, stratify=digits.target, random_state=SEED
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:  # cudnn_py follows CuPy's current stream
        network, spec = Network(rng), dnn.TensorSpec((BATCH, *images.shape[1:]), "float32")
        print(f"{spec} -> {network(Tape(), Tensor(spec), training=True).data}")
        train(network, train_images, train_labels, stream, rng)
        accuracy = np.mean(predict(network, test_images) == test_labels)
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")
    if not accuracy >= TARGET:
        sys.exit(f"that is below the target of {TARGET:.0%}")


if __name__ == "__main__":
    main()
