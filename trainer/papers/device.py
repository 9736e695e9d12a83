"""Where and how torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from features.errors import UserError


def find_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise UserError(f"device is {name}, but torch finds {found} CUDA devices here; use --device cpu")
    return device


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    """On a GPU these small networks wait on kernel launches, so bfloat16 would gain nothing there."""
    if precision != "auto":
        return getattr(torch, precision)
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


@contextmanager
def one_thread() -> Iterator[None]:
    """A second thread gains little, and would make a seed's result depend on the number of cores.

    L2 drives unused weights to denormal numbers, which are many times slower unless flushed.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
