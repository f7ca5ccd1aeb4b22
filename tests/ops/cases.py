"""Problems with their float64 answers, and one way to run any of them forward and backward."""

import copy
import dataclasses

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from tests.helpers import assert_close, blank, host, normal, put


class Case:
    """`arrays` and `values` are the operation's inputs by name, on the host.

    A subclass gives `expected_output` and `expected_grads`. `dy` may be replaced by a tuple like the output.
    The class attributes and the small methods tell the contract suite about the operation.
    """

    siblings = ()
    """Changes of one option each, for which a plan made without them would be wrong."""
    batched = ()
    """The inputs besides the first whose first axis is that of the first input and of `dy`."""
    can_be_deterministic = True
    """If not, `deterministic=True` must be refused by name."""

    def __init__(self, op, dtype, arrays, values, seed=0):
        self.op, self.dtype, self.values = op, dtype, values
        self.arrays = {name: array for name, array in arrays.items() if array is not None}
        self.dy = normal(np.random.default_rng(seed + 1), first(op.infer(**self.arrays, **values)).shape, dtype)

    @property
    def lead(self):
        return next(iter(self.arrays))

    def emptied(self):
        """The same problem with an empty batch."""
        case = copy.copy(self)
        case.arrays = {k: v[:0] if k in (self.lead, *self.batched) else v for k, v in self.arrays.items()}
        case.dy = each(lambda dy: dy[:0], self.dy)
        return case

    def repeatable(self):
        """The inputs to try with a stride of 0 along their first axis."""
        return [self.lead]

    def wrong_inputs(self):
        """Host arrays that must be refused, each with its name and the start of the message."""
        for second in list(self.arrays)[1:2]:
            yield second, self.arrays[second].astype("float64"), f"{second} is float64"
            yield second, self.arrays[second][:1], f"{second} has"

    def upload_dy(self, layout="packed"):
        return each(lambda dy: put(dy, layout), self.dy)

    def with_options(self, **options):
        self.op = dataclasses.replace(self.op, **options)
        return self

    def upload(self, layout="packed"):
        """`layout` is one for all arrays, or a dict by name."""
        layouts = layout if isinstance(layout, dict) else dict.fromkeys(self.arrays, layout)
        return {name: put(array, layouts.get(name, "packed")) for name, array in self.arrays.items()} | self.values

    def check_output(self, output, inputs):
        assert_close(output, self.expected_output(), self.dtype, "the output")

    def check_saved(self, saved):
        """For operations that promise what is in it."""

    def check_grads(self, grads):
        for name, expected in self.expected_grads().items():
            if name in self.arrays:
                assert_close(getattr(grads, name), expected, self.dtype, f"the gradient of {name}")
            else:
                assert getattr(grads, name) is None

    def check(self, layout="packed", out_layout=None, dy_layout="packed", backward=True):
        """Compare the output alone, forward and backward with the reference. All outputs start as NaN."""
        op, inputs = self.op, self.upload(layout)
        out = each(lambda spec: blank(spec, out_layout), op.infer(**inputs)) if out_layout else None
        self.check_output(op(**inputs, out=out), inputs)

        inputs = self.upload(layout)
        y, saved = op.forward(**inputs)
        self.check_output(y, inputs)
        self.check_saved(saved)
        plan = op.plan_forward(**inputs)
        assert each(spec_of, y) == plan.output == op.infer(**inputs) == op.infer_forward(**inputs)[0]
        assert each(spec_of, saved) == plan.saved
        for found, predicted in zip(saved, op.infer_forward(**inputs)[1], strict=True):
            assert found is predicted is None or predicted.shape == (None,) or found.spec == predicted

        if not backward:
            return y, saved
        dy = self.upload_dy(dy_layout)
        out = each(lambda spec: blank(spec, out_layout), op.infer_backward(**inputs)) if out_layout else None
        grads = op.backward(dy, **inputs, y=y, saved=saved, out=out)
        self.check_grads(grads)
        assert out_layout or each(spec_of, grads) == op.infer_backward(**inputs) == plan.plan_backward().output
        for name in self.arrays:
            assert name in op._updates or inputs[name].is_untouched(), f"{name} was changed"
        assert all(part.is_untouched() for part in parts_of(dy))
        return y, grads


def first(output):
    return output[0] if isinstance(output, tuple) else output


def each(function, parts):
    if isinstance(parts, tuple):
        return getattr(parts, "_make", tuple)(None if part is None else function(part) for part in parts)
    return function(parts)


def parts_of(output):
    return [part for part in (output if isinstance(output, tuple) else [output]) if part is not None]


def spec_of(array):
    return array.spec


class BatchNormCase(Case):
    siblings = ({"eps": 0.5}, {"momentum": 0.75})
    batched = ("residual",)

    def __init__(self, shape=(6, 8, 5, 3), dtype="float32", without=(), residual=False, parameters=None, **options):
        rng = np.random.default_rng(0)
        own = shape[1:] if options.get("mode") == "per_activation" else shape[1:2]
        parameters = parameters or ("float64" if dtype == "float64" else "float32")
        arrays = {name: normal(rng, own, parameters) for name in ("scale", "bias", "running_mean", "running_var")}
        arrays["running_var"] = (abs(arrays["running_var"]) + 0.5).astype(arrays["scale"].dtype)
        x = (2 * rng.standard_normal(shape) + 0.5).astype(normal(rng, 1, dtype).dtype)
        arrays = {"x": x, **arrays, "residual": normal(rng, shape, dtype) if residual else None}
        super().__init__(dnn.BatchNorm(**options), dtype, {k: v for k, v in arrays.items() if k not in without}, {})
        if self.op.activation:
            # Rounding decides the ReLU's gradient at its kink, so none is sent there.
            before = reference.batch_norm(**self.arrays, **self._options() | {"activation": None}).y
            self.dy[abs(before) < 0.05] = 0

    def repeatable(self):
        return ["scale"]

    def _options(self):
        return {name: getattr(self.op, name) for name in ("training", "eps", "momentum", "mode", "activation")}

    def expected_output(self):
        return reference.batch_norm(**self.arrays, **self._options()).y

    def expected_grads(self):
        return reference.batch_norm_backward(self.dy, **self.arrays, **self._options())._asdict()

    def check_output(self, output, inputs):
        super().check_output(first(output), inputs)
        expected = reference.batch_norm(**self.arrays, **self._options())
        for name in ("running_mean", "running_var"):
            if name in self.arrays:
                found = getattr(output, name) if self.op.update == "return" else inputs[name]
                assert_close(found, getattr(expected, name), self.arrays[name].dtype, name)


def flatten(weights):
    """Packed-weights format 1, from its description in the manual."""
    names = [name for name in ("q", "k", "v", "o", "q_bias", "k_bias", "v_bias", "o_bias") if name in weights]
    return np.concatenate([weights[name].T.ravel() for name in names]) if names else None


class AttentionCase(Case):
    """By default sizes 6/6/5, a batch of 4 and 3 steps, with every projection and its bias.

    `on_device` names the lengths that are passed as device arrays.
    """

    siblings = ({"causal": True}, {"scale": 0.25})
    batched = ("k", "v", "residual")

    def __init__(self, dtype="float32", batch=4, steps=3, keys=3, beams=1, kv_beams=1, residual=False, **options):
        values = {name: options.pop(name) for name in ("q_lengths", "kv_lengths", "ranges", "seed") if name in options}
        on_device = {name: np.array(values.pop(name), "int32") for name in options.pop("on_device", ())}
        sizes = {"heads": 2, "q_size": 6, "k_size": 6, "v_size": 5, "qk_proj": 4, "v_proj": 3, "out_proj": 7}
        op, rng = dnn.MultiHeadAttention(**sizes | options), np.random.default_rng(0)

        def sequences(beam, time, vector):
            extents = {"batch": batch, "beam": beam, "time": time, "vector": vector}
            return normal(rng, [extents[axis] for axis in op.axes], dtype)

        self.keep = 1.0
        self.weights = {name: normal(rng, shape, dtype, shape[-1] ** -0.5) for name, shape in op.weight_shapes.items()}
        arrays = {
            "q": sequences(beams, steps, op.q_size),
            "k": sequences(kv_beams, keys, op.k_size),
            "v": sequences(kv_beams, keys, op.v_size),
            "weights": flatten(self.weights),
            "residual": sequences(beams, steps, op._sizes.out_size) if residual else None,
        }
        super().__init__(op, dtype, arrays | on_device, values)

    def emptied(self):
        case = super().emptied()
        case.values = dict.fromkeys(self.values, ())
        return case

    def reference_arguments(self):
        options = {name: getattr(self.op, name) for name in ("heads", "scale", "causal", "window", "axes")}
        given = {name: value for name, value in (self.arrays | self.values).items() if name != "seed"}
        return given | options | {"weights": self.weights, "keep": self.keep}

    def expected_output(self):
        return reference.multi_head_attention(**self.reference_arguments())

    def expected_grads(self):
        grads = reference.multi_head_attention_backward(self.dy, **self.reference_arguments())
        return grads._replace(weights=flatten(grads.weights))._asdict()

    def check_grads(self, grads):
        super().check_grads(grads)
        if self.weights and self.dtype == "float64":  # one small part could hide in the norm of the whole
            np.testing.assert_allclose(host(grads.weights), self.expected_grads()["weights"], 1e-8, 1e-9)
