"""A pretend GPU: tensors that say `cuda:0`, follow CUDA's rules, and compute on the CPU.

It refuses what a GPU refuses: tensors from two devices in one operation, NumPy views, a CPU
generator, a LayerNorm of mixed types, and waiting for the device while a graph is captured. It has
CUDA's autocast rules, but not its kernels. `install()` cannot be undone, so `pytest --pretend-gpu`
needs a process of its own.
"""

import contextlib

import torch
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten, CUDA = torch.ops.aten, torch.device("cuda", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
WAITS |= {aten._unique2, aten.unique_dim}
SOFTMAX_GRADIENTS = {aten._softmax_backward_data, aten._log_softmax_backward_data}
reported = [CUDA]
capturing = []  # the graph that is being captured
missing_types = set()  # which the device lacks


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()


def up(t):
    if t.dtype in missing_types:
        raise TypeError(f"The device has no {t.dtype}")
    return torch.Tensor._make_subclass(OnGpu, t, dispatch_device=True, device_for_backend_keys=CUDA)


def down(t):
    if not isinstance(t, OnGpu):
        return t
    place = t.untyped_storage(), t.storage_offset(), t.shape, t.stride()
    return torch.empty(0, dtype=t.dtype).set_(*place)


def check(func, args, kwargs, to_gpu):
    leaves, op = tree_leaves((args, kwargs)), func.overloadpacket
    host = [
        x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, OnGpu) and x.ndim
    ]
    waits = op in WAITS
    if op in (aten._to_copy, aten.copy_):
        waits = host or not to_gpu
    elif op in INDEXING and isinstance(args[0], OnGpu) and not set(args[2:3]).intersection(host):
        waits = host or any(i is not None and i.dtype == torch.bool for i in args[1])
    elif host and kwargs.get("device") is None:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
    if any(isinstance(x, torch.Generator) for x in leaves):
        raise RuntimeError(f"Expected a 'cuda' device type for generator, in {func}")
    if op is aten.native_layer_norm and args[2] is not None and args[2].dtype != args[0].dtype:
        raise RuntimeError(f"Expected {args[0].dtype} but found {args[2].dtype}, in {func}")
    if waits and capturing:
        raise RuntimeError(f"{func} is not permitted while a stream is capturing")


def cast(t, dtype):
    return run(aten._to_copy.default, (t,), {"dtype": dtype})


def run(func, args, kwargs):
    if func is torch.ops.prim.device.default:
        return reported[-1]
    leaves, target = tree_leaves((args, kwargs)), kwargs.get("device")
    gpu = any(isinstance(x, OnGpu) for x in leaves)
    to_gpu = gpu if target is None else target.type in ("cuda", reported[-1].type)
    if not (gpu or to_gpu):
        return func(*args, **kwargs)
    check(func, args, kwargs, to_gpu)
    if target is not None:
        kwargs = {**kwargs, "device": torch.device("cpu")}
    # Only CUDA has a softmax from float16 to float32.
    if func.overloadpacket in (aten._softmax, aten._log_softmax) and args[2]:
        return run(func, (cast(args[0], torch.float32), args[1], False), {})
    if func.overloadpacket in SOFTMAX_GRADIENTS and args[3] != args[0].dtype:
        return cast(run(func, (*args[:3], args[0].dtype), {}), args[3])
    plain = tree_map(down, (args, kwargs))
    pairs = zip(tree_leaves(plain), leaves, strict=True)
    given = {id(p): x for p, x in pairs if isinstance(x, torch.Tensor)}
    out = capturing[0].record(func, *plain) if capturing else func(*plain[0], **plain[1])
    if torch.Tag.inplace_view in func.tags:  # such as squeeze_
        with torch._C._DisableTorchDispatch():
            args[0].data = up(out)

    def wrap(t):
        if not isinstance(t, torch.Tensor):
            return t
        if id(t) in given and func._schema.is_mutable:
            return given[id(t)]
        return up(t) if to_gpu else t

    return tree_map(wrap, out)


class Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


class Graph:
    """Like a CUDA graph, it repeats the same operations on the same memory, and runs no Python."""

    def __init__(self):
        self.operations, self.before = [], {}

    def record(self, func, args, kwargs):
        for t in tree_leaves((args, kwargs)):
            if isinstance(t, torch.Tensor) and (memory := t.untyped_storage()) not in self.before:
                self.before[memory] = memory.clone()
        out = func(*args, **kwargs)
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            self.operations.append((func, args, kwargs, out))
        return out

    @contextlib.contextmanager
    def capture(self):
        """A capture computes nothing, so all that it changed is put back."""
        capturing.append(self)
        try:
            yield
        finally:
            capturing.clear()
        for memory, before in self.before.items():
            memory.copy_(before)

    def replay(self):
        for func, args, kwargs, out in self.operations:
            for new, old in zip(tree_leaves(func(*args, **kwargs)), tree_leaves(out), strict=True):
                if isinstance(old, torch.Tensor):
                    old.copy_(new)


def reporting(device, function):
    def wrapped(*args, **kwargs):
        reported.append(device)
        try:
            return function(*args, **kwargs)
        finally:
            reported.pop()

    return wrapped


def install():
    # For "cuda", autograd's engine would insist on a stream. A recomputation needs it back.
    autograd, meta = torch.autograd, torch.device("meta")
    autograd._engine_run_backward = reporting(meta, autograd._engine_run_backward)
    checkpoint._run_fn_with_dynamo_disabled = reporting(
        CUDA, checkpoint._run_fn_with_dynamo_disabled
    )
    checkpoint._allowed_determinism_checks_to_fns["default"] = lambda t: {"shape": t.shape}
    # With another accelerator registered, autograd leaves CUDA's driver alone.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
    torch.accelerator.is_available = lambda: False
    torch.Tensor.pin_memory = lambda self: self
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    autograd.set_multithreading_enabled(False)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_capability": (9, 0),
        "get_device_name": "pretend",
        "max_memory_allocated": 0,
        "mem_get_info": (2**34, 2**34),
        "stream": contextlib.nullcontext(),
        **dict.fromkeys(["set_device", "_exchange_device", "_maybe_exchange_device"], 0),
        **dict.fromkeys(["_lazy_init", "synchronize", "get_rng_state", "set_rng_state"]),
    }
    for name, value in answers.items():
        setattr(torch.cuda, name, lambda *a, value=value, **k: value)
    torch.cuda.is_current_stream_capturing = lambda: bool(capturing)
    torch.cuda.Stream = type("Stream", (), {})
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, Graph.capture
    torch.pretend.get_rng_state = torch.pretend.set_rng_state = lambda *a: None
    for backend in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    torch.backends.cudnn.enabled = False
    torch.__future__.set_swap_module_params_on_conversion(True)
    Mode().__enter__()
