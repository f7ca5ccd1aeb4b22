"""The faults of the fixed-function CTC loss."""

from cudnn_py.runtime.faults.fault import ON_H100, Lab, row


@row(
    name="ctc-certain",
    condition="a CTC sample whose labels have a probability that rounds to 1",
    effect="the gradient of the likeliest class is 1 in place of 0",
    route="CTCLoss caps the gradient at the loss, which a true one never exceeds. "
    "CTCLossDescriptor cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for margin in (17, 20, 40):
        lab.check_ctc(lab.ctc_case([(6, [1, 3, 3]), (1, [5])]).confident(margin))


@row(
    name="ctc-drift",
    condition="a CTC sample with many steps or a large loss",
    effect="float32's roundings build up in the gradient: 0.1% at 1,000 steps, and 2.6% if the scores are equal",
    route="CTCLoss normalizes each step, and runs its float64 recursion if too much is left. "
    "CTCLossDescriptor cannot see the values, and leaves that to the caller",
)
def _(lab: Lab) -> None:
    lab.check_ctc(lab.ctc_case([(1000, [*range(1, 26)] * 2)], classes=29).scaled(0), accuracy=1e-5)


@row(
    name="ctc-empty-target",
    condition="a CTC sample without labels",
    effect="its loss and gradient are wrong",
    route="CTCLoss computes that sample on its unfused route",
)
def _(lab: Lab) -> None:
    lab.check_ctc(lab.ctc_case([(6, [1, 3, 3]), (4, [])]))
    lab.check_ctc(lab.ctc_case([(4, [])] * 3))


@row(
    name="ctc-impossible",
    condition="a CTC sample with too few frames for its labels",
    effect="its loss is 0",
    route="CTCLoss gives inf. As a precaution against a bad access, cuDNN never gets more labels than frames",
    evidence="measured on an H200 with 9.19.0, where compute-sanitizer found no bad access",
)
def _(lab: Lab) -> None:
    lab.check_ctc(lab.ctc_case([(3, [1, 1, 3]), (5, [5])]))
    lab.check_ctc(lab.ctc_case([(2, [1, 3, 5]), (5, [5])]))


@row(
    name="ctc-non-deterministic",
    condition="the non-deterministic CTC algorithm on confident predictions",
    effect="the gradient is NaN",
    route="CTCLoss and CTCLossDescriptor use the deterministic one",
    evidence='reported to PyTorch in 2019, as "Disable nondeterministic CTCLoss from cuDNN"; not seen with 9.19.0',
)
def _(lab: Lab) -> None:
    samples = [(125, [*range(1, 10)]), (125, [1, 3, 5, 7, 9] * 4)]
    mild, confident = (lab.ctc_case(samples, classes=10).confident(3.5).scaled(factor) for factor in (1, 35))
    for case, deterministic in ((mild, False), (confident, True)):
        assert not lab.np.isnan(lab.run_ctc(case, deterministic=deterministic)[1]).any(), "a sound case has NaN"
    lab.expect(not lab.np.isnan(lab.run_ctc(confident, deterministic=False)[1]).any(), "the gradient has NaN")


@row(
    name="ctc-underflow",
    condition="a CTC sample whose alignments need a probability below about e^-87",
    effect="those alignments are left out, so the loss is too large or inf, and the gradient is wrong",
    route="CTCLoss reads back whether that can have mattered, and then runs its float64 recursion, as it always "
    "does in a captured graph. CTCLossDescriptor cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for scores in ([[0, -104, -104]], [[-70, -110, 0], [0, -70, -70]]):
        case = lab.ctc_case([(len(scores), [1])], classes=3)
        case.arrays["log_probs"][:, 0] = scores
        lab.check_ctc(case)
