"""How the kernels are compiled and cached, and the few primitives that numba lacks."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_I64 = ir.IntType(64)


def inner(function: Callable[..., Any], fastmath: set[str] | bool = False) -> Any:
    """For functions that only compiled code calls: no wrappers and no reference counts build faster."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, error_model="numpy", fastmath=fastmath, **bare)


def reduction(function: Callable[..., Any]) -> Any:
    """Like `inner`, but free to reorder a sum or a maximum, which lets its loop be vectorised."""
    return inner(function, {"reassoc", "nnan", "nsz"})


def _kept(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function, and keep it on disk where that is allowed."""
    # numba notices an edit to the function's own file only, so the cache's name covers the others.
    # It also imports the function's module by name, and a clone runs as both `app` and `draftscope`.
    function.__qualname__ += "_" + hashlib.sha256(__name__.encode() + _SOURCES).hexdigest()[:12]
    try:
        return compiler(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # no writable folder
        return compiler(error_model="numpy", **options)(function)


def entry(function: Callable[..., Any]) -> Any:
    """For a parallel function that Python calls."""
    return _kept(numba.njit, function, parallel=True, nogil=True, no_cfunc_wrapper=True)


def routine(function: Callable[..., Any], stage: np.dtype) -> Any:
    """Compile a function of a stage and four integers, for `call` to reach by its `address`.

    numba optimises a callee again within each of its callers, which a call by address spares.
    """
    signature = types.void(numba.from_dtype(stage), *[types.int64] * 4)
    return _kept(partial(numba.cfunc, signature), function, _nrt=False)


@intrinsic
def call(_: Any, address: Any, stage: Any, numbers: Any) -> Any:
    """Call a `routine`."""

    def generate(context: Any, b: ir.IRBuilder, _signature: Any, args: list[ir.Value]) -> ir.Value:
        values = [args[1], *cgutils.unpack_tuple(b, args[2])]
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        b.call(b.inttoptr(args[0], signature.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, stage, types.UniTuple(types.int64, 4)), generate


def _pointer_to(element: types.Type) -> Any:
    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def generate(context: Any, b: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
            return b.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return pointer


# An address as a pointer, which can be indexed.
floats, integers, longs = map(_pointer_to, (types.float32, types.int32, types.int64))


@intrinsic
def increment(_: Any, address: Any) -> Any:
    """Atomically add one to a counter, publishing this thread's writes, and return its former value."""

    def generate(_context: Any, b: ir.IRBuilder, _signature: Any, args: list[ir.Value]) -> ir.Value:
        return b.atomic_rmw("add", b.inttoptr(args[0], _I64.as_pointer()), _I64(1), "acq_rel")

    return types.int64(types.int64), generate


@intrinsic
def wait_for(_: Any, address: Any, value: Any) -> Any:
    """Spin until a counter reaches `value`. A long wait offers the core to whoever is being waited for."""

    def generate(context: Any, b: ir.IRBuilder, _signature: Any, args: list[ir.Value]) -> ir.Value:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        give_way = cgutils.get_or_insert_function(b.module, ir.FunctionType(ir.IntType(32), []), name)
        spins = cgutils.alloca_once_value(b, _I64(0))
        look, again, done = (b.append_basic_block() for _ in range(3))
        b.branch(look)
        with b.goto_block(look):
            counter = b.load_atomic(b.inttoptr(args[0], _I64.as_pointer()), "acquire", 8, typ=_I64)
            b.cbranch(b.icmp_signed(">=", counter, args[1]), done, again)
        b.position_at_end(again)
        b.store(b.add(b.load(spins), _I64(1)), spins)
        with b.if_then(b.icmp_signed(">", b.load(spins), _I64(100_000))):
            b.call(give_way, [])
        b.branch(look)
        b.position_at_end(done)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), generate
