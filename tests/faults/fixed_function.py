"""The part of `Lab` that makes fixed-function calls through descriptors, and compares them with the references."""

import functools
import itertools
import math
from unittest import mock

import numpy as np

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.arrays.spec import packed, packed_strides
from cudnn_py.descriptors import ctc_loss
from cudnn_py.descriptors.launch import factor, launching
from tests.faults.provoked import known_right
from tests.helpers import Guarded, blank, put, strides_for
from tests.ops.batch_norm.cases import BatchNormCase
from tests.ops.ctc_loss.cases import CTCCase
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.spatial_transformer.cases import AffineCase, SampleCase


def _buffer(size):
    return blank(packed((size,), "uint8"))


def _described(array):
    return dnn.TensorDescriptor(array.spec.shape, array.spec.dtype, array.spec.strides), array


def _sliding_maximum(x, window):
    """Along the first axis, in windows that are centred on each position."""
    x, covered = np.pad(x, [(window // 2,) * 2, (0, 0)], constant_values=-np.inf), 1
    while step := min(covered, window - covered):
        x, covered = np.maximum(x[:-step], x[step:]), covered + step
    return x


class _Attention:
    """An `AttentionCase` as the arguments of the descriptor's calls. Lengths need the default axes."""

    def __init__(self, case, max_q_length, dropout, padding):
        self.case, op, arrays, self.is_real = case, case.op, case.arrays | {"dy": case.dy}, {}
        q, k = (dict(zip(op.axes, arrays[name].shape, strict=True)) for name in "qk")
        sizes = ("heads", "q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj")
        self.layer = dnn.AttentionDescriptor(
            case.dtype,
            **{name: getattr(op, name) for name in sizes},
            max_q_length=max_q_length or q["time"],
            max_kv_length=k["time"],
            max_batch=q["batch"],
            max_beams=q.get("beam", 1),
            dropout=dropout,
        )
        self.inputs = []
        for name, side in zip(("q", "k", "v", "dy"), ("q", "kv", "kv", "q"), strict=True):
            array, lengths = arrays[name], case.values.get(f"{side}_lengths")
            if lengths:
                self.is_real[name] = np.arange(array.shape[1]) < np.array(lengths)[:, None]
                array[~self.is_real[name]] = padding
            descriptor = dnn.SeqDataDescriptor(array.shape, array.dtype, axes=op.axes, lengths=lengths)
            self.inputs.append((descriptor, put(array)))
        self.shared = {"weights": put(arrays.get("weights")), "ranges": case.values.get("ranges")}

    def forward(self, handle, training):
        sizes, (*qkv, (like, _)) = self.layer.buffer_sizes(handle, training=training), self.inputs
        self.shared |= {"workspace": _buffer(sizes.workspace), "reserve": _buffer(sizes.reserve) if training else None}
        self.layer.forward(handle, *qkv, (like, out := blank(like.spec)), **self.shared)
        return out

    def backward(self, handle):
        grads = {name: blank(pair[0].spec) for name, pair in zip("qkv", self.inputs, strict=False)}
        self.shared["workspace"].fill_with_nan()
        done = self.layer.backward_data(handle, *self.inputs, **{f"d{n}": g for n, g in grads.items()}, **self.shared)
        if weights := self.shared["weights"]:
            grads["weights"] = blank(weights.spec)
            self.layer.backward_weights(handle, done, dweights=grads["weights"])
        return grads


class FixedFunctionChecks:
    known_right = staticmethod(known_right)
    ctc_case = staticmethod(functools.partial(CTCCase, targets="concatenated"))

    @functools.cached_property
    def _fixed_handle(self):
        return dnn.Handle()

    def check_multi_head(
        self, dtype="float32", *, max_q_length=None, dropout=0, padding=0, gradients=None, accuracy=None, **options
    ):
        """Run an `AttentionCase` in inference and in training. Padded results are compared unless `padding` is 0."""
        case, accuracy = AttentionCase(dtype, **options), accuracy or dtype
        if dropout:  # with these values and no projections, the output shows the mask
            case.arrays["v"][...] = np.eye(case.op.v_size)
        calls = _Attention(case, max_q_length, dnn.DropoutDescriptor(dropout, seed=1) if dropout else None, padding)

        def compare(name, found, expected, what):
            chosen = calls.is_real.get(name, ...) if padding == 0 else ...
            self.compare(self.read(found)[chosen], expected[chosen], accuracy, what)

        with self.no_status():
            for training in (True,) if dropout else (False, True):
                out = calls.forward(self._fixed_handle, training)
                if dropout:
                    case.keep = (self.read(out) != 0)[:, None, None] / (1 - dropout)
                with known_right(bool(dropout)):
                    compare("dy", out, case.expected_output(), "the output")
            found, expected = calls.backward(self._fixed_handle), case.expected_grads()
            for name in gradients or found:
                compare(name, found[name], expected[name], f"the gradient of {name}")

    def run_ctc(self, case, deterministic=True, on_host=True):
        """The losses and the gradient that cuDNN gives for a `ctc_case`."""
        handle, values, descriptor = self._fixed_handle, case.values, dnn.CTCLossDescriptor()
        scores, x = _described(put(case.arrays["log_probs"]))
        dx, costs = blank(x.spec), blank(packed(x.spec.shape[1:2], "float32"))
        integers = {"labels": values["targets"].tolist(), "label_lengths": values["target_lengths"]}
        integers["input_lengths"] = values["input_lengths"]
        algorithm = c.CUDNN_CTC_LOSS_ALGO_DETERMINISTIC if deterministic else c.CUDNN_CTC_LOSS_ALGO_NON_DETERMINISTIC
        with mock.patch.object(ctc_loss, "_ALGORITHM", algorithm):
            if on_host:
                compute, size = descriptor.compute_from_host, descriptor.host_workspace_size(handle, scores, **integers)
            else:
                compute, size = descriptor.compute, descriptor.workspace_size(handle, scores)
                integers["labels"] += [1] * len(case.samples)  # `compute` asks for room for a label per sample
                integers = {name: put(np.array(numbers, "int32")) for name, numbers in integers.items()}
            compute(handle, (scores, x), (scores, dx), **integers, costs=costs, workspace=_buffer(size))
            return self.read(costs), self.read(dx)

    def check_ctc(self, case, accuracy=1e-4):
        """First check an ordinary case. Errors are absolute, as a gradient is from -1 to 1, but for losses over 1."""
        with known_right():
            self._compare_ctc(self.ctc_case())
        self._compare_ctc(case, accuracy)

    def _compare_ctc(self, case, accuracy=1e-4):
        case.dy[:] = 1
        losses, gradient = case.expected_output(), case.expected_grads()["log_probs"]
        is_defined = ~case.padding & np.isfinite(losses)
        for on_host in (False, True):
            with self.no_status():
                costs, dx = self.run_ctc(case, on_host=on_host)
            self.expect(np.allclose(costs, losses, accuracy, accuracy), f"the losses are {costs} in place of {losses}")
            error = abs(dx - gradient)[is_defined].max()
            self.expect(error < accuracy, f"the gradient is off by {error:.2g}")

    def check_batch_norm_kernels(
        self,
        shape,
        dtype,
        mode="spatial_persistent",
        *,
        layout="packed",
        shift=0,
        x_size=1,
        dy_size=1,
        forward=True,
        backward=True,
    ):
        """Training, on data that is `shift` elements past an aligned address. Backward gets the true statistics."""
        case, handle = BatchNormCase(shape, dtype, without=("running_mean", "running_var")), self._fixed_handle
        for array, size in ((case.arrays["x"], x_size), (case.dy, dy_size)):
            array[...] = array.astype("float64") * size
        spec, expected = dnn.TensorSpec(shape, dtype, strides_for(shape, layout)), reference.batch_norm(**case.arrays)
        x, dy, y, dx = (Guarded(spec, values, shift) for values in (case.arrays["x"], case.dy, None, None))
        bn, scale = dnn.BatchNormDescriptor(_described(x)[0], mode=mode), put(case.arrays["scale"])
        sizes, statistics = bn.buffer_sizes(handle), {"saved_mean": expected.mean, "saved_inv_std": expected.inv_std}
        shared = {name: put(values.astype(scale.spec.dtype)) for name, values in statistics.items()}
        shared |= {"scale": scale, "workspace": _buffer(sizes.workspace), "reserve": _buffer(sizes.reserve)}
        with self.no_status():
            if forward:
                bn.forward_training(handle, x, y, bias=put(case.arrays["bias"]), **shared)
                self.compare(y, expected.y, dtype)
            if backward:
                found, grads = {"scale": blank(scale.spec), "bias": blank(scale.spec), "x": dx}, case.expected_grads()
                bn.backward(handle, x, dy, dx, dscale=found["scale"], dbias=found["bias"], **shared)
                for name, gradient in found.items():
                    self.compare(gradient, grads[name], dtype, f"the gradient of {name}")

    def there_and_back(self, descriptor, x, dy):
        """`y` and `dx` from the `forward` and `backward` of an activation's or a local response norm's descriptor."""
        x, dy = _described(put(x)), _described(put(dy))
        y, dx = (_described(blank(x[1].spec)) for _ in range(2))
        descriptor.forward(self._fixed_handle, x, y)
        descriptor.backward(self._fixed_handle, x, y, dy, dx)
        return self.read(y[1]), self.read(dx[1])

    def reduce_row(self, mode, values):
        x, y = _described(put(np.array([values], "float32"))), _described(blank(packed((1, 1), "float32")))
        reduction = dnn.ReduceTensorDescriptor(mode)
        size = reduction.workspace_size(self._fixed_handle, x[0], y[0])
        reduction.forward(self._fixed_handle, x, y, workspace=_buffer(size))
        return y[1]

    def _call_unchecked(self, function, settings, x):
        """Call a function whose arguments are (handle, *settings, alpha, x, beta, y), where `y` is like `x`."""
        like, given = _described(put(x))
        y, one, zero = blank(like.spec), factor(1, like.dtype), factor(0, like.dtype)
        with self.no_status(), launching(like, function, self._fixed_handle) as launch:
            source, target = launch.tensor("x", given, like.spec), launch.tensor("y", y, like.spec, write=True)
            launch.call(function, *settings, one, like, source, zero, like, target)
        return self.read(y)

    def check_sliding_maximum(self, size, window):
        """Max pooling of one image into one as large. The window's sides are odd."""
        x = self.normal(size, "float32")
        pooling = dnn.PoolingDescriptor("max", window, stride=(1, 1), padding=[side // 2 for side in window])
        y = self._call_unchecked("cudnnPoolingForward", [pooling], x[None, None])[0, 0]
        wrong = np.count_nonzero(y != _sliding_maximum(_sliding_maximum(x, window[0]).T, window[1]).T)
        self.expect(not wrong, f"{wrong:,} of {y.size:,} maxima are wrong")

    def check_softmax_kernel(self, x, log=False):
        """Along axis 1: by rows if that is the last, and otherwise by channel."""
        mode = c.CUDNN_SOFTMAX_MODE_INSTANCE if x.ndim == 2 else c.CUDNN_SOFTMAX_MODE_CHANNEL
        y = self._call_unchecked(
            "cudnnSoftmaxForward", [c.CUDNN_SOFTMAX_LOG if log else c.CUDNN_SOFTMAX_ACCURATE, mode], x
        )
        self.compare(y, reference.softmax(x, axis=1, log=log), x.dtype, f"the result for {x.dtype} {x.shape}")

    def check_grid_generator(self, batch):
        case = AffineCase(batch=batch, size=(2, 2), align_corners=True)
        grid = blank(packed(case.dy.shape, "float32"))
        with self.no_status():
            descriptor = dnn.SpatialTransformerDescriptor((batch, 1, 2, 2), "float32")
            descriptor.grid_forward(self._fixed_handle, put(case.arrays["theta"]), grid)
        self.compare(grid, case.expected_output(), "float32", "the grid")

    def check_sampler(self, shape, size, more_rows=0):
        """Sample images at `size` points. Before those come `more_rows` that lie outside, and cost the host little."""
        case = SampleCase(shape=shape, size=size, align_corners=True)

        def longer(array, axis, value=0):
            return np.pad(array, [(more_rows * (own == axis), 0) for own in range(4)], constant_values=value)

        x, grid, dy = put(case.arrays["x"]), put(longer(case.arrays["grid"], 1, 4)), put(longer(case.dy, 2))
        (y, dx, dgrid), grads = (blank(array.spec) for array in (dy, x, grid)), case.expected_grads()
        with self.no_status():
            sampler = dnn.SpatialTransformerDescriptor(dy.spec.shape, "float32")
            sampler.sample_forward(self._fixed_handle, _described(x), grid, _described(y))
            sampler.sample_backward(self._fixed_handle, _described(x), grid, _described(dy), _described(dx), dgrid)
        self.compare(self.read(y)[:, :, more_rows:], case.expected_output(), "float32")
        self.compare(dx, grads["x"], "float32", "the gradient of x")
        self.compare(self.read(dgrid)[:, more_rows:], grads["grid"], "float32", "the gradient of the grid")

    def check_widening(self, shape, dtype, layout="packed", alpha=1, beta=0):
        """Convert to float64 in that layout."""
        values, old = self.normal(shape, dtype), self.normal(shape, "float64")
        (source, x), y = _described(put(values)), put(old, layout)
        with self.no_status():
            source.transform(self._fixed_handle, x, _described(y), alpha=alpha, beta=beta)
        self.compare(y, alpha * values.astype("float64") + beta * old, "float32", f"the {layout} copy of {shape}")

    def check_permutations(self, *sizes):
        """Copy from each order in memory, for each shape with these sizes, and compare a sample."""
        data = np.random.default_rng(0).integers(0, 2000, math.prod(sizes), "int16").astype("float16")
        x, y, shapes = dnn.asarray(data), dnn.asarray(data), sorted(set(itertools.permutations(sizes)))
        for shape, order in itertools.product(shapes, itertools.permutations(range(len(sizes)))):
            source = dnn.TensorDescriptor(shape, "float16", packed_strides(shape, order))
            with self.no_status():
                source.transform(self._fixed_handle, x, (dnn.TensorDescriptor(shape, "float16"), y))
            expected = np.ndarray(shape, "float16", data, 0, [2 * stride for stride in source.strides])
            sample = tuple(slice(None, None, 1 + size // 200) for size in shape)
            self.compare(self.read(y).reshape(shape)[sample], expected[sample], "float64", f"the copy of {shape}")
