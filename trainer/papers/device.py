"""Where and how torch computes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from features.contract.errors import UserError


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


class Adam:
    """torch's fused Adam kernel, called directly.

    The kernel is private, but `torch.optim` imports the compiler, which takes seconds in each process, and its
    bookkeeping costs twice what the kernel does for networks this small.
    """

    def __init__(self, weights: list[Tensor], learning_rate: float, l2: float = 0) -> None:
        self.weights = weights
        self._moments = [[torch.zeros_like(weight) for weight in weights] for _ in range(2)]
        self._count = torch.zeros((), device=weights[0].device)
        self._settings: dict[str, Any] = {
            "lr": learning_rate,
            "weight_decay": l2,
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        first, second = self._moments
        counts = [self._count.add_(1)] * len(self.weights)
        dense = [gradient.contiguous() for gradient in gradients]
        torch._fused_adam_(
            self.weights, dense, first, second, [], counts, **self._settings, amsgrad=False, maximize=False
        )
