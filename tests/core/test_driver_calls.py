"""The copies and fills that a program asks of the driver, without cuda-bindings in between."""

import ctypes

import pytest
from cuda.bindings import driver

import cudnn_py as dnn
from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import FIRST_ARRAY, Region, Slot
from cudnn_py.runtime import cuda
from cudnn_py.runtime.handle import make_calls
from tests.graph.described import H200

SOURCE, TARGET = 5 << 40, 7 << 40


@pytest.mark.parametrize(
    ("shape", "source_strides", "target_strides", "function", "fields"),
    [
        ((3, 5), (7, 1), (9, 1), "2D", {"WidthInBytes": 20, "Height": 3}),
        ((3,), (7,), (9,), "2D", {"WidthInBytes": 4, "Height": 3}),
        ((2, 3, 5), (28, 7, 1), (54, 9, 1), "3D", {"WidthInBytes": 20, "Height": 3, "Depth": 2}),
    ],
)
def test_a_copy_with_gaps_is_described_as_cuda_bindings_would(shape, source_strides, target_strides, function, fields):
    recorder = Recorder(dnn.DeviceDescription.load(H200), dynamic=frozenset(["rows"]))
    source, target = (
        Region(FIRST_ARRAY + i, name="x", spec=dnn.TensorSpec(shape, "int32", strides), slot_alignment=16)
        for i, strides in enumerate((source_strides, target_strides))
    )
    copying.copy(recorder, source, target)
    ((called, (found, _)),) = recorder.program.resolve([0, 0, 0, 0, SOURCE, TARGET])

    expected, on_device = getattr(driver, f"CUDA_MEMCPY{function}")(), driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
    fields = fields | ({"srcHeight": 4, "dstHeight": 6} if function == "3D" else {})
    fields |= {"srcMemoryType": on_device, "srcDevice": SOURCE, "srcPitch": 28}
    fields |= {"dstMemoryType": on_device, "dstDevice": TARGET, "dstPitch": 36}
    for name, value in fields.items():
        setattr(expected, name, value)
    assert called.__name__ == f"cuMemcpy{function}Async"
    assert found == ctypes.string_at(expected.getPtr(), {"2D": 128, "3D": 200}[function])


@pytest.mark.gpu
def test_a_refused_call_raises_the_drivers_error():
    recorder = Recorder(0)
    recorder.driver("cuMemsetD32Async", Slot(FIRST_ARRAY), 0, 4)
    with cuda.on_device(0), pytest.raises(dnn.ExecutionFailedError, match="cuMemsetD32Async failed with CUDA_ERROR_"):
        make_calls(recorder.program.resolve([0] * 5))
