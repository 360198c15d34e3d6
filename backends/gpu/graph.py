"""Commands as one CUDA graph, with loops and branches decided on the device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from genesis_fn.backends.compiler.memory import Place

from .commands import Branch, Command, Exchange, Launch, Repeat, Source, walk
from .cuda import Arguments, Cuda, Function, cu, ok

UNROLLED_NODES = 2048  # a loop of known length becomes this many nodes at most, then a real loop
NODES_PER_TRIP = 64

# Triton cannot call into the CUDA runtime, so the kernel that steers a conditional node is PTX.
_STEER = b"""
.version 8.0
.target sm_80
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry kernel(.param .u64 flag, .param .u64 node)
{
    .reg .b32 %r;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [flag];
    ld.param.u64 %rd1, [node];
    ld.global.u32 %r, [%rd0];
    {
        .param .b64 handle;
        .param .b32 value;
        st.param.b64 [handle], %rd1;
        st.param.b32 [value], %r;
        call.uni cudaGraphSetConditional, (handle, value);
    }
    ret;
}
\0"""


@cache
def _steering_kernel(driver: Cuda) -> Function:
    return Function(driver, _STEER)


class _Node(NamedTuple):
    handle: Any
    is_triton: bool = False


class _Patch(NamedTuple):
    node: Any
    parameters: Any
    arguments: Arguments
    places: Sequence[Place]


class Graph:
    def __init__(
        self,
        driver: Cuda,
        commands: Sequence[Command],
        kernels: dict[Source, Function],
        slots: Sequence[int],
        events: Sequence[Any] = (),
    ) -> None:
        """With `events`, the commands run one at a time, each between two of them."""
        self.driver, self.kernels, self.slots, self.stream = driver, kernels, slots, driver.stream
        self.patches: list[_Patch] = []
        self.users: list[list[int]] = [[] for _ in slots]  # for each slot, the patches that use it
        self.overlaps = driver.chip.capability >= 90
        self.graph = ok(cu.cuGraphCreate(0))
        driver.dispose_with(self, cu.cuGraphDestroy, self.graph)
        last = self.add(self.graph, () if events else commands, [])
        for number, event in enumerate(events):
            handles = [node.handle for node in last]
            last = [_Node(ok(cu.cuGraphAddEventRecordNode(self.graph, handles, len(last), event)))]
            alone = [replace(command, waits_for=()) for command in commands[number : number + 1]]
            last = self.add(self.graph, alone, last)
        self.executable = ok(cu.cuGraphInstantiate(self.graph, 0))
        driver.dispose_with(self, cu.cuGraphExecDestroy, self.executable)

    def __call__(self) -> None:
        if (result := cu.cuGraphLaunch(self.executable, self.stream))[0]:
            ok(result)

    def move(self, slots: Sequence[int]) -> None:
        moved = (users for users, old, new in zip(self.users, self.slots, slots) if old != new)
        for number in {number for users in moved for number in users}:
            node, parameters, arguments, places = self.patches[number]
            arguments.values[: len(places)] = [slots[slot] + offset for slot, offset in places]
            ok(cu.cuGraphExecKernelNodeSetParams(self.executable, node, parameters))
        self.slots = slots

    def add(self, graph: Any, commands: Sequence[Command], after: list[_Node]) -> list[_Node]:
        """Add `commands` to follow `after`, and give the nodes that they end with."""
        ends = self.add_each(graph, commands, after)
        awaited = {n for command in commands for n in command.waits_for}
        return [node for n, nodes in enumerate(ends) if n not in awaited for node in nodes] or after

    def add_each(
        self, graph: Any, commands: Sequence[Command], after: list[_Node]
    ) -> list[list[_Node]]:
        ends: list[list[_Node]] = []
        for command in commands:
            before = [node for n in command.waits_for for node in ends[n]] or after
            before = list({int(node.handle): node for node in before}.values())
            if isinstance(command, Launch):
                function, threads = self.kernels[command.source], 32 * command.source.warps
                ends.append(
                    [self.kernel(graph, before, function, command.blocks, threads, command.places)]
                )
            elif isinstance(command, Exchange):
                ends.append([self.exchange(graph, command, before)])
            elif isinstance(command, Repeat):
                ends.append(self.repeat(graph, command, before))
            else:
                ends.append([self.conditional(graph, command, before)])
        return ends

    def kernel(
        self,
        graph: Any,
        before: list[_Node],
        function: Function,
        blocks: int,
        threads: int,
        places: Sequence[Place],
        *more: int,
    ) -> _Node:
        arguments = Arguments(len(places))
        values: list[Any] = [*(self.slots[slot] + offset for slot, offset in places), *more]
        arguments.values[: len(values)] = values
        p = cu.CUDA_KERNEL_NODE_PARAMS()
        p.func, p.sharedMemBytes, p.kernelParams = (
            function.handle,
            function.shared_bytes,
            arguments.table,
        )
        p.gridDimX, p.gridDimY, p.gridDimZ = blocks, 1, 1
        p.blockDimX, p.blockDimY, p.blockDimZ = threads, 1, 1
        node = _Node(ok(cu.cuGraphAddKernelNode(graph, None, 0, p)), is_triton=not more)
        for earlier in before:
            edge = cu.CUgraphEdgeData()
            if self.overlaps and node.is_triton and earlier.is_triton:
                # The kernel may be launched early; `ops.start` then waits for what it needs.
                edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
                edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            ok(cu.cuGraphAddDependencies(graph, [earlier.handle], [node.handle], [edge], 1))
        for place in places:
            self.users[place.slot].append(len(self.patches))
        self.patches.append(_Patch(node.handle, p, arguments, places))
        return node

    def exchange(self, graph: Any, command: Exchange, before: list[_Node]) -> _Node:
        from .nccl import add_node

        addresses = [self.slots[slot] + offset for slot, offset in command.places]
        handles = [node.handle for node in before]
        return _Node(add_node(graph, handles, command, addresses, self.stream))

    def repeat(self, graph: Any, command: Repeat, before: list[_Node]) -> list[_Node]:
        (body,), count = command.bodies, command.count
        if count is None:
            return [self.conditional(graph, command, before)]
        nested = any(inner.bodies for inner in walk(body))
        short = not nested and count * len(body) <= UNROLLED_NODES
        copies = 1 if nested else max(NODES_PER_TRIP // len(body), 1)
        for _ in range(count if short else count % copies):
            before = self.add(graph, body, before)
        return before if short else [self.conditional(graph, command, before, copies)]

    def conditional(
        self, graph: Any, command: Command, before: list[_Node], copies: int = 1
    ) -> _Node:
        handle = ok(cu.cuGraphConditionalHandleCreate(graph, self.driver.context, 0, 0))

        def steer(graph: Any, before: list[_Node]) -> _Node:
            return self.kernel(
                graph, before, _steering_kernel(self.driver), 1, 1, command.places, int(handle)
            )

        kinds, is_branch = cu.CUgraphConditionalNodeType, isinstance(command, Branch)
        p = cu.CUgraphNodeParams()
        p.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        p.conditional.handle, p.conditional.ctx = handle, self.driver.context
        p.conditional.type = (
            kinds.CU_GRAPH_COND_TYPE_SWITCH if is_branch else kinds.CU_GRAPH_COND_TYPE_WHILE
        )
        p.conditional.size = len(command.bodies)
        node = ok(cu.cuGraphAddNode(graph, [steer(graph, before).handle], None, 1, p))
        for inner, body in zip(p.conditional.phGraph_out, command.bodies):
            last: list[_Node] = []
            for _ in range(copies - 1):
                last = self.add(inner, body, last)
            ends = self.add_each(inner, body, last)
            if not is_branch:  # as soon as the flag is known, beside the rest of the step
                flag = command.places[0]
                users = (n for n, c in enumerate(body) if any(flag in u.places for u in walk([c])))
                steer(inner, [node for n in users for node in ends[n]] or last)
        return _Node(node)
