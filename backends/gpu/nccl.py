"""Collectives on the GPU, through NCCL's Python bindings."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from genesis_fn.backends.collectives.world import INSTALL, World
from genesis_fn.primitives.core import error

from .commands import Exchange
from .cuda import cu, ok

try:
    from nccl.bindings import nccl
except ImportError as missing:
    raise error(RuntimeError, "spmd", f"nccl4py for GPU arrays ({INSTALL})", missing) from None

_OPERATIONS = {"psum": "Sum", "psum_scatter": "Sum", "pmax": "Max", "pmin": "Min"}


@cache
def _communicator(world: World) -> Any:
    # Registering a graph's buffers involves the peers, and a rank may record a graph on its own.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    name = world.broadcast(bytearray(nccl.get_unique_id()) if world.rank == 0 else None)
    return nccl.comm_init_rank_scalable(world.size, world.rank, 1, name, 0)


def enqueue(command: Exchange, addresses: Sequence[int], stream: Any) -> None:
    operand, result = command.types
    dtype = int(nccl.DataType[operand.dtype.name.capitalize()])
    # NCCL counts one rank's part of what is gathered or scattered.
    buffers = *addresses, min(operand.size, result.size), dtype
    where = _communicator(command.world), int(stream)
    if command.op.gathers:
        nccl.all_gather(*buffers, *where)
    else:
        reduce = nccl.reduce_scatter if command.op.scatters else nccl.all_reduce
        reduce(*buffers, int(nccl.RedOp[_OPERATIONS[command.op.name]]), *where)


def add_node(
    graph: Any, after: Sequence[Any], command: Exchange, addresses: Sequence[int], stream: Any
) -> Any:
    """Add to `graph`, as one child graph, whatever NCCL would put on a stream."""
    _communicator(command.world)  # it cannot be made during a capture
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        enqueue(command, addresses, stream)
    finally:
        ended = cu.cuStreamEndCapture(stream)
    child = ok(ended)
    try:
        return ok(cu.cuGraphAddChildGraphNode(graph, after or None, len(after), child))
    finally:
        ok(cu.cuGraphDestroy(child))  # the node holds a copy
