"""`Trial`: running a kernel between guard bands, and comparing its outputs with the evaluator's."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping

import numpy as np

from cudnn_py._core.program import Program
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import FIRST_ARRAY, Region
from cudnn_py.arrays.memory import Memory, in_use
from cudnn_py.arrays.spec import byte_range
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.errors import BadParamError, NotSupportedError, OutOfMemoryError
from cudnn_py.graph.compile import trial_data
from cudnn_py.graph.compile.guards import with_sound_alignment
from cudnn_py.graph.compile.kernel import Kernel, NoRoomError, record_launch
from cudnn_py.graph.evaluation.matrices import places
from cudnn_py.graph.evaluation.operands import Array
from cudnn_py.graph.structure import Structure
from cudnn_py.runtime import capture, cuda
from cudnn_py.runtime.thread_state import state_of

_BAND, _CHUNK = 2**16, 2**22
_BLANK = 0xFD  # in every byte, it is a NaN that no kernel makes, or a number near the end of the type's range
_NON_BLOCKING = 1

logger = logging.getLogger("cudnn_py.check")


@functools.cache
def _stream(device: int) -> int:
    """Make a stream that waits for no other, so that a trial disturbs neither the user's work nor a capture."""
    return int(cuda.call("cuStreamCreate", _NON_BLOCKING))


class _Guarded:
    """Memory on the GPU, with a band before and after it. It is no better aligned than it must be."""

    def __init__(self, size: int, device: int, alignment: int = ALIGNMENT) -> None:
        self.size, self._stream, start = size, _stream(device), _BAND + alignment % ALIGNMENT
        self._span = start + size + _BAND
        self.block = Memory(self._span, device, self._stream)
        self.address = self.block.pointer + start

    def blank(self) -> None:
        cuda.call("cuMemsetD8Async", self.block.pointer, _BLANK, self._span, self._stream)

    def repeat(self, period: Array) -> None:
        done = min(period.nbytes, self.size)
        cuda.call("cuMemcpyHtoDAsync", self.address, period.ctypes.data, done, self._stream)
        while done < self.size:
            cuda.call("cuMemcpyDtoDAsync", self.address + done, self.address, min(done, self.size - done), self._stream)
            done *= 2

    def clear(self) -> None:
        cuda.call("cuMemsetD8Async", self.address, 0, self.size, self._stream)

    def read(self, start: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        cuda.call("cuMemcpyDtoHAsync", data.ctypes.data, self.address + start, size, self._stream)
        cuda.call("cuStreamSynchronize", self._stream)
        return data

    def has_whole_bands(self) -> bool:
        return all((self.read(start, _BAND) == _BLANK).all() for start in (-_BAND, self.size))


class Trial:
    """Tries kernels of one graph. It needs as much of the GPU's memory as a launch does."""

    def __init__(self, graph: Structure, scalars: Mapping[int, bytes], device: int) -> None:
        self._graph, self._scalars, self._device = graph, scalars, device

    @functools.cached_property
    def _rounds(self) -> list[trial_data.TrialData]:
        return trial_data.rounds(self._graph, self._scalars)

    def why_wrong(self, kernel: Kernel) -> str | None:
        """Say what the kernel did wrong, or return None. This waits for the GPU."""
        with cuda.on_device(self._device), capture.Relaxed():
            return self._try(kernel)

    def _try(self, kernel: Kernel) -> str | None:
        graph, device, rounds = self._graph, self._device, self._rounds
        tensors = with_sound_alignment(graph, kernel.engine).in_memory()
        regions = {
            index: Region(slot, name=tensor.name, spec=tensor.spec, slot_alignment=ALIGNMENT)
            for slot, (index, tensor) in enumerate(tensors.items(), FIRST_ARRAY)
        }
        # Once for all launches: recording moves the handle back to the default stream, which a capture may not survive.
        record_launch(recorder := Recorder(device), graph, self._scalars, kernel, regions)
        try:
            arrays = {index: _Guarded(byte_range(t.spec)[1], device, t.alignment) for index, t in tensors.items()}
            workspace = _Guarded(recorder.program.workspace_size, device)
        except OutOfMemoryError as error:
            raise NoRoomError(str(error)) from None
        for data in rounds:
            try:
                self._launch(recorder.program, workspace, arrays, data.inputs)
            except (NotSupportedError, BadParamError) as error:
                return f"it refused to launch: {error}"
            for name, array in ("the workspace", workspace), *((tensors[i].name, own) for i, own in arrays.items()):
                if not array.has_whole_bands():
                    return f"it wrote outside {name}"
            for index in trial_data.compared_outputs(graph):
                samples = [own for own in data.samples if own.output == index]
                if reason := self._compare(index, arrays[index], samples, whole=data is rounds[0]):
                    return f"in {tensors[index].name}, {reason}"
        return None

    def _launch(
        self,
        program: Program,
        workspace: _Guarded,
        arrays: Mapping[int, _Guarded],
        inputs: Mapping[int, trial_data.Repeating],
    ) -> None:
        state, stream = state_of(self._device), _stream(self._device)
        memory = [workspace, *arrays.values()]
        calls = program.resolve([state.pointer, stream, 0, *(array.address for array in memory)])
        with in_use([array.block for array in memory], stream):
            for array in memory:
                array.blank()
            for index, array in arrays.items():
                if index in inputs:
                    array.repeat(inputs[index].period)
                elif self._graph.is_attention:  # its engines skip what is masked entirely
                    array.clear()
            state.run_calls(stream, calls, is_new=True)
        cuda.call("cuStreamSynchronize", stream)

    def _compare(self, index: int, array: _Guarded, samples: list[trial_data.Sample], whole: bool) -> str | None:
        """Compare an output's samples. With `whole`, also read all of it, to find elements that were not written."""
        spec = self._graph.tensors[index].spec
        if whole and not samples:
            logger.info(
                "the values of %s are not checked: they take too long to compute", self._graph.tensors[index].name
            )
        bits, width = np.dtype(f"u{spec.dtype.itemsize}"), spec.dtype.itemsize
        wanted = [places(spec, sample.box) for sample in samples]
        found, blanks = [np.empty(where.shape, bits) for where in wanted], 0
        starts = np.unique(np.concatenate([[], *(where.ravel() * width // _CHUNK * _CHUNK for where in wanted)]))
        for start in range(0, array.size, _CHUNK) if whole else map(int, starts):
            chunk = array.read(start, min(_CHUNK, array.size - start)).view(bits)
            blanks += int(np.count_nonzero(chunk == int.from_bytes([_BLANK] * width)))
            for where, values in zip(wanted, found, strict=True):
                is_here = (where >= start // width) & (where < start // width + len(chunk))
                values[is_here] = chunk[where[is_here] - start // width]
        gaps = array.size // width - spec.size
        if whole and width > 1 and not self._graph.is_attention and blanks != gaps:  # one byte may be blank by chance
            return f"{blanks - gaps:,} elements were never written" if blanks > gaps else "the gaps were written"
        for sample, values in zip(samples, found, strict=True):
            if reason := sample.expected.why_wrong(values != 0 if spec.dtype.kind == "b" else values.view(spec.dtype)):
                return reason
        return None
