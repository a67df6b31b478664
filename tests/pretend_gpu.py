"""A GPU where there is none: it computes on the CPU, and refuses what CUDA would.

So it finds tensors that are left on the wrong device. It says nothing of CUDA's own kernels.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "view_as", "expand_as", "_has_compatible_shallow_copy_type"}


def memory_of(tensor):
    return (tensor if tensor.layout == torch.strided else tensor.values()).untyped_storage()


def on_gpu(tensor):
    return getattr(memory_of(tensor), "on_gpu", False)


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def placed(result, gpu):
    for tensor in tensors_in(result):
        memory_of(tensor).on_gpu = gpu
    return result


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if name == "__get__":
            found = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (asked := function.__self__.__name__) in found and on_gpu(arguments[0]):
                return found[asked]
            return function(*arguments)
        if name in ("to", "cpu"):
            return self.moved(name, *arguments, **options)
        given = tensors_in([arguments, options])
        gpu = any(map(on_gpu, given))
        if name in ("numpy", "__array__") and gpu:
            raise TypeError("A tensor on the GPU cannot become an array.")
        if name in ("__getitem__", "__setitem__") and on_gpu(arguments[0]):
            given = [arguments[0], *tensors_in(arguments[2:])] * bool(tensors_in(arguments[1]))
        if gpu and name not in MAY_MIX and any(t.dim() and not on_gpu(t) for t in given):
            raise RuntimeError(f"{name} was given tensors on two devices.")
        if options.get("device") is not None:
            gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = CPU if gpu else options["device"]
        if gpu and options.get("generator"):
            raise RuntimeError("A generator on the CPU cannot draw for the GPU.")
        result = function(*arguments, **options)
        return placed(result, True) if gpu and name not in MAY_MIX else result

    def moved(self, name, tensor, *arguments, **options):
        gpu, dtype = name == "to" and on_gpu(tensor), tensor.dtype
        layout = {key: options[key] for key in options.keys() & {"memory_format"}}
        for each in [*arguments, *options.values()]:
            if isinstance(each, torch.Tensor):
                gpu, dtype = on_gpu(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device):
                gpu = torch.device(each).type == "cuda"
        return placed(tensor.to(dtype, copy=gpu != on_gpu(tensor), **layout), gpu)


@contextmanager
def pretend_gpu():
    """Where there is a real one, that serves."""
    if torch.cuda.is_available():
        yield
        return
    facts = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "mem_get_info": lambda device: (2**33, 2**33),
        "is_bf16_supported": lambda including_emulation: False,
        "manual_seed_all": lambda seed: None,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "is_current_stream_capturing": lambda: False,
    }
    with patch.multiple(torch.cuda, **facts), PretendGpu():
        yield
