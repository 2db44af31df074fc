"""JIT-loading of PTX text."""

from typing import Any

from ...errors import CompileError
from ...source.ptxas import messages_in
from ...source.text import Source
from . import driver
from .context import Context
from .driver import call, cu

_LOG_BYTES = 2**16
_JIT_FAILURES = {200, 209, 218, 222, 300, 302, 303}


def load_module(context: Context, source: Source) -> Any:
    source.require_ascii()
    buffer = bytearray(_LOG_BYTES)
    options = [cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    with context.outside_capture():
        status, module = cu.cuModuleLoadDataEx(source.text.encode("ascii") + b"\0", 2, options, [buffer, _LOG_BYTES])
    if int(status) in _JIT_FAILURES:
        raise _compile_error(source, status.name, buffer.partition(b"\0")[0].decode(errors="replace").strip())
    if status:
        raise driver.failure(status, f"loading {source.name}")
    return module


def function_in(module: Any, name: str, shared_bytes_limit: int) -> tuple[Any, int]:
    """An entry, allowed all the dynamic shared memory there is, and the size of its static shared memory."""
    function = call(cu.cuModuleGetFunction, module, name.encode())
    static = attribute(function, "SHARED_SIZE_BYTES")
    dynamic = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call(cu.cuFuncSetAttribute, function, dynamic, shared_bytes_limit - static)
    return function, static


def attribute(function: Any, name: str) -> int:
    return call(cu.cuFuncGetAttribute, getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function)


def _compile_error(source: Source, status: str, log: str) -> CompileError:
    first = next((message for message in messages_in(log) if message.is_error), None)
    major, minor = driver.version()
    reason = first.text if first else f"the driver (CUDA {major}.{minor}) refused the module with {status}"
    file, line = source.origin(first.line) if first and first.line else (source.name, None)
    return CompileError(reason, file, line, log=log)
