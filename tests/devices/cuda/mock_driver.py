"""Stands in for a driver beneath the real bindings, to show what no card at hand can. Launches are noted, not run.

Device memory is host memory. `install` must come before the process first uses the package's CUDA device.
"""

import ctypes
import itertools
import os
import threading
from types import SimpleNamespace

from cuda.bindings import driver as cu

OK = cu.CUresult.CUDA_SUCCESS
_CONTEXTS = 0x1000  # plus the ordinal
_QUIET = """cuInit cuFuncSetAttribute cuMemPoolSetAttribute cuCtxSynchronize cuStreamSynchronize cuStreamWaitEvent
    cuEventRecord cuEventDestroy cuEventQuery cuEventSynchronize cuGraphDestroy cuGraphExecDestroy cuGraphLaunch
    cuMemPoolTrimTo"""
_MAKERS = "cuStreamCreate cuEventCreate cuGraphInstantiate cuMemPoolCreate"


class _Thread(threading.local):
    context = 0


class MockDriver:
    def __init__(self, version, gpus, has_pools):
        self.version, self.gpus, self.has_pools = version, gpus, has_pools
        self.allocations = {}  # each address: its buffer and its GPU
        self.launches = []  # each: its GPU, and whether it was dependent
        self.thread, self.capturing = _Thread(), set()

    @property
    def context(self):
        return self.thread.context

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, self.gpus

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, b"Mock GPU\0"

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {
            "COMPUTE_CAPABILITY_MAJOR": 9,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
            "MEMORY_POOLS_SUPPORTED": self.has_pools,
            "COOPERATIVE_LAUNCH": 1,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, _CONTEXTS + device

    def cuCtxGetCurrent(self):
        return OK, self.context

    def cuCtxSetCurrent(self, context):
        self.thread.context = context
        return (OK,)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return OK, mode

    def cuStreamIsCapturing(self, stream):
        return OK, cu.CUstreamCaptureStatus(int(stream in self.capturing))

    def cuStreamBeginCapture(self, stream, mode):
        self.capturing.add(stream)
        return (OK,)

    def cuStreamEndCapture(self, stream):
        self.capturing.remove(stream)
        return OK, 1

    def cuEventElapsedTime(self, start, end):
        return OK, 1.0

    def cuMemAlloc(self, nbytes):
        buffer = ctypes.create_string_buffer(nbytes + 256)
        address = ctypes.addressof(buffer) + -ctypes.addressof(buffer) % 256
        self.allocations[address] = SimpleNamespace(buffer=buffer, nbytes=nbytes, gpu=self.context - _CONTEXTS)
        return OK, address

    def cuMemAllocFromPoolAsync(self, nbytes, pool, stream):
        assert self.has_pools
        return self.cuMemAlloc(nbytes)

    def cuMemFree(self, address):
        del self.allocations[address]
        return (OK,)

    def cuMemFreeAsync(self, address, stream):
        assert self.has_pools
        return self.cuMemFree(address)

    def cuPointerGetAttribute(self, attribute, address):
        gpus = [each.gpu for start, each in self.allocations.items() if 0 <= address - start < each.nbytes]
        return (OK, gpus[0]) if gpus else (cu.CUresult.CUDA_ERROR_INVALID_VALUE, None)

    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        assert self.cuPointerGetAttribute(None, destination) == self.cuPointerGetAttribute(None, source)
        return self.cuMemcpyHtoDAsync(destination, source, nbytes, stream)

    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        ctypes.memmove(destination, source, nbytes)
        return (OK,)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        ctypes.memset(address, value, nbytes)
        return (OK,)

    def cuModuleLoadDataEx(self, *_):
        return OK, self.context

    def cuModuleGetFunction(self, module, name):
        return OK, module

    def cuFuncGetAttribute(self, attribute, function):
        return OK, 0

    def cuTensorMapEncodeTiled(self, *_):
        return OK, cu.CUtensorMap()

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        if function != self.context:
            return (cu.CUresult.CUDA_ERROR_INVALID_HANDLE,)
        dependent = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        self.launches.append((function - _CONTEXTS, any(each.id == dependent for each in config.attrs)))
        return (OK,)


def install(version=13000, gpus=1, has_pools=True, missing=()):
    mock, handles = MockDriver(version, gpus, has_pools), itertools.count(0x10000)
    functions = {name: getattr(mock, name) for name in dir(mock) if name.startswith("cu")}
    functions |= {name: lambda *_: (OK,) for name in _QUIET.split()}
    functions |= {name: lambda *_: (OK, next(handles)) for name in _MAKERS.split()}
    if not has_pools:
        functions["cuMemPoolCreate"] = lambda *_: (cu.CUresult.CUDA_ERROR_NOT_SUPPORTED, None)
    for name in missing:

        def absent(*_, name=name):
            raise RuntimeError(f'Function "{name}_v2" not found')

        absent.__name__, functions[name] = name, absent
    for name, function in functions.items():
        setattr(cu, name, function)
    os.environ.pop("SINGE_PTX_DEVICE", None)
    return mock
