"""Streams, the memory pool's counter, and arrays that follow a current stream as a framework's do."""

import concurrent.futures
import contextlib
import threading

import cudnn_py as dnn
from cudnn_py.runtime import cuda


def synchronize():
    with cuda.on_device(0):
        cuda.call("cuCtxSynchronize")


def new_streams(count):
    """They do not follow the default stream, and are never destroyed, since handles remember them."""
    with cuda.on_device(0):
        return [int(cuda.call("cuStreamCreate", 1)) for _ in range(count)]


def pool_bytes():
    """What this process has taken from the default pool. Other processes on the GPU do not count."""
    synchronize()
    with cuda.on_device(0):
        used = cuda.driver().CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(cuda.call("cuMemPoolGetAttribute", cuda.call("cuDeviceGetDefaultMemPool", 0), used))


def in_a_thread(function):
    """The result, once the thread has ended."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class Kept:
    """An array that lives until the end of `keeping`, so its frees need no order and no address comes twice."""

    current = threading.local()
    everything = None

    def __init__(self, block):
        self.block = block
        Kept.everything.append(self)

    def numpy(self):
        synchronize()
        return self.block.numpy()


@contextlib.contextmanager
def keeping():
    Kept.everything = []
    try:
        yield
    finally:
        synchronize()
        Kept.everything = None


dnn.register_array_type(
    Kept,
    describe=lambda array: (array.block._pointer, array.block.spec, array.block.device),
    allocate=lambda spec, device, stream: Kept(dnn.DeviceArray(spec, device=device, stream=stream)),
    current_stream=lambda device: getattr(Kept.current, "stream", 0),
)
