"""One namespace per library, so that each runs the same workloads at its best."""

import importlib
import os
from contextlib import nullcontext
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

XLA_GRAPHS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL,"
    "DYNAMIC_SLICE_FUSION --xla_gpu_graph_min_graph_size=1"
)
TORCH_TUNING = {"max_autotune": True, "coordinate_descent_tuning": True, "combo_kernels": True}


def ordered_leaves(tree):
    """Leaves in one order for every library."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, (list, tuple)):
        return [leaf for child in tree for leaf in ordered_leaves(child)]
    return [tree]


@cache
def load(name, device):
    """`name` is a package, perhaps with "-tuned" or "-eager" after it. One for each process."""
    package, _, mode = name.partition("-")
    os.environ["GENESIS_FN_DEVICE"] = device
    os.environ["JAX_PLATFORMS"] = "cpu" if device == "cpu" else "cuda,cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if name == "jax-tuned":  # CUDA graphs for everything, loops unrolled by 8
        os.environ["XLA_FLAGS"] = XLA_GRAPHS
    build = {"torch": torch_library, "autograd": autograd_library}.get(package, jax_style_library)
    library = build(package, mode, device)
    library.package = package
    return library


def repeated(step, state, data, wait, context=nullcontext):
    """`run(calls)`, which feeds the state back and waits once at the end."""

    def run(calls):
        nonlocal state
        with context():
            for _ in range(calls):
                state, out = step(state, *data)
        return wait((state, out))

    return run


def jax_style_library(package, mode, device):
    def module(name):
        return importlib.import_module(f"{package}.{name}")

    lib, jnp, lax, nn = importlib.import_module(package), *map(module, ("numpy", "lax", "nn"))
    fused = {"implementation": "cudnn"} if package == "jax" and device == "gpu" else {}
    if mode == "tuned":
        lax = SimpleNamespace(**vars(lax) | {"scan": partial(lax.scan, unroll=8)})
    place = lib.devices(device)[0]
    lib.block_until_ready(lib.device_put(np.zeros(1), place))  # no first call starts the device

    def prepare(step, state, data, tf32, compiled):
        precision = partial(lib.default_matmul_precision, "tensorfloat32" if tf32 else "float32")
        state, data = lib.device_put((state, data), place)
        if mode == "eager" or not compiled:
            return repeated(step, state, data, lib.block_until_ready, precision)

        def at_precision(*args):
            with precision():
                return step(*args)

        return repeated(lib.jit(at_precision, donate_argnums=0), state, data, lib.block_until_ready)

    def peak_bytes():
        return place.memory_stats()["peak_bytes_in_use"] if package == "jax" else lib.memory.peak()

    return SimpleNamespace(
        jnp=jnp,
        nn=nn,
        lax=lax,
        random=module("random"),
        module=module,
        grad=lib.grad,
        value_and_grad=lib.value_and_grad,
        vmap=lib.vmap,
        tree_map=lib.tree.map,
        tree_leaves=lib.tree.leaves,
        causal_attention=lambda *qkv: nn.dot_product_attention(*qkv, is_causal=True, **fused),
        conv3x3=lambda x, w, stride: lax.conv_general_dilated(
            x, w, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        prepare=prepare,
        peak_bytes=peak_bytes,
        to_numpy=np.asarray,
    )


def autograd_library(package, mode, device):
    import autograd
    import autograd.numpy

    return SimpleNamespace(
        jnp=autograd.numpy,
        grad=autograd.grad,
        prepare=lambda step, state, data, **_: repeated(step, state, data, lambda result: result),
        to_numpy=np.asarray,
    )


def torch_library(package, mode, device):
    """The whole step as one Inductor graph, updated in place and replayed as one CUDA graph.

    "torch-eager" leaves Inductor out, so that its matmuls are plain cuBLAS calls.
    """
    import torch
    import torch.nn.functional as F
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils import _pytree as tree

    torch.backends.cudnn.benchmark = True
    place = "cuda" if device == "gpu" else "cpu"

    def to_tensor(x):
        if x.dtype.name == "bfloat16":
            return torch.tensor(x.view(np.int16), device=place).view(torch.bfloat16)
        return torch.tensor(x.astype(np.int64) if x.dtype == np.int32 else x, device=place)

    def prepare(step, state, data, tf32, compiled):
        set_precision = partial(torch.set_float32_matmul_precision, "high" if tf32 else "highest")
        set_precision()
        state, data = tree.tree_map(to_tensor, (state, data))
        leaves, structure = tree.tree_flatten((state, data))

        def in_place(*leaves):
            state, data = tree.tree_unflatten(list(leaves), structure)
            new_state, out = step(state, *data)
            tree.tree_map(lambda old, new: old.copy_(new), state, new_state)
            return ordered_leaves(out)

        call, graph, out = in_place, None, None
        if compiled and mode != "eager":
            traced = make_fx(in_place, tracing_mode="fake")(*leaves)
            options = TORCH_TUNING if mode == "tuned" else {}
            call = torch.compile(traced, fullgraph=True, options=options)

        @torch.no_grad()
        def run(calls):
            nonlocal graph, out
            set_precision()
            if device == "gpu" and compiled and graph is None and out is not None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    out = call(*leaves)
            for _ in range(calls):
                if graph is None:
                    out = call(*leaves)
                else:
                    graph.replay()
            if device == "gpu":
                torch.cuda.synchronize()
            return state, out

        return run

    def attention(*qkv):
        heads_first = (x.transpose(1, 2) for x in qkv)
        return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)

    def conv3x3(x, w, stride):
        y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), stride=stride, padding=1)
        return y.permute(0, 2, 3, 1)

    same = "float32 bfloat16 mean sum sqrt tanh exp where swapaxes clip einsum"
    return SimpleNamespace(
        jnp=SimpleNamespace(
            **{name: getattr(torch, name) for name in same.split()},
            arange=partial(torch.arange, device=place),
            astype=lambda x, dtype: x.to(dtype),
            take_along_axis=lambda x, index, axis: torch.gather(x, axis, index),
        ),
        nn=SimpleNamespace(
            relu=F.relu,
            silu=F.silu,
            logsumexp=torch.logsumexp,
            gelu=partial(F.gelu, approximate="tanh"),
            softmax=F.softmax,
            log_softmax=F.log_softmax,
        ),
        lax=SimpleNamespace(rsqrt=torch.rsqrt),
        grad=torch.func.grad,
        value_and_grad=lambda f: lambda *args: torch.func.grad_and_value(f)(*args)[::-1],
        vmap=torch.func.vmap,
        tree_map=tree.tree_map,
        tree_leaves=tree.tree_leaves,
        causal_attention=attention,
        conv3x3=conv3x3,
        prepare=prepare,
        peak_bytes=torch.cuda.max_memory_allocated,
        to_numpy=lambda x: x.float().cpu().numpy(),
    )
