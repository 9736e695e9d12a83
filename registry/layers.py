"""The parts that a policy's networks are made of. A copy of this file travels inside each registered model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOW = 3
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "tanh": np.tanh,
    "cos": np.cos,
}


class BrokenModel(ValueError):
    """The bytes are not a policy, or its parts do not fit together."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise BrokenModel(fault)


def _store_as_float32(part: Any, *names: str) -> None:
    for name in names:
        array = np.ascontiguousarray(getattr(part, name), dtype=np.float32)
        require(np.isfinite(array).all(), f"{type(part).__name__}.{name} is not finite")
        object.__setattr__(part, name, array)


@dataclass(frozen=True, eq=False)
class Scaler:
    """Clips each feature to [low, high], then gives (x - center) * gain. A null becomes 0: the center.

    `gain` is 1 / SD. Stored models hold each field under its name.
    """

    low: Floats
    high: Floats
    center: Floats
    gain: Floats

    def __post_init__(self) -> None:
        _store_as_float32(self, "low", "high", "center", "gain")
        shapes = {self.low.shape, self.high.shape, self.center.shape, self.gain.shape}
        require(shapes == {(self.low.size,)}, "the scaler's arrays differ in shape")

    def __call__(self, state: Floats) -> Floats:
        scaled = np.maximum(state, self.low, dtype=np.float32)
        np.minimum(scaled, self.high, out=scaled)
        scaled -= self.center
        scaled *= self.gain
        np.copyto(scaled, 0, where=scaled != scaled)
        return scaled


@dataclass(frozen=True, eq=False)
class Dense:
    """activation(x @ weight + bias), or with "rbf", exp(-bias * the squared distance from x to each column).

    A bias of [action, out] stands for a one-hot action input: the rest of the network then runs once per action.
    """

    weight: Floats
    bias: Floats
    activation: str = "identity"

    def __post_init__(self) -> None:
        _store_as_float32(self, "weight", "bias")
        require(self.activation in (*ACTIVATIONS, "rbf"), f"there is no activation {self.activation!r}")
        require(self.weight.shape[1:] == self.bias.shape[-1:], "a layer's weight and bias differ in width")

    def __call__(self, x: Floats) -> Floats:
        y = x @ self.weight
        if self.activation == "rbf":
            return np.exp(self.bias * (2 * y - np.square(x).sum(1, keepdims=True) - np.square(self.weight).sum(0)))
        if self.bias.ndim == 2:
            y = (y[:, None] + self.bias).reshape(-1, y.shape[1])
        else:
            y += self.bias
        return ACTIVATIONS[self.activation](y)


@dataclass(frozen=True, eq=False)
class Lstm:
    """One LSTM layer from a zero state. Gates are in the order input, forget, output, cell."""

    weight: Floats
    recurrent: Floats
    bias: Floats
    activation: str = "tanh"

    def __post_init__(self) -> None:
        _store_as_float32(self, "weight", "recurrent", "bias")
        require(self.activation in ACTIVATIONS, f"there is no activation {self.activation!r}")
        shapes = {self.weight.shape[1:], self.recurrent.shape[1:], self.bias.shape}
        require(shapes == {(4 * len(self.recurrent),)}, "an LSTM layer's arrays differ in width")

    def __call__(self, x: Floats) -> Floats:
        """[time, n, in] to [time, n, units]."""
        units, squash = len(self.recurrent), ACTIVATIONS[self.activation]
        inputs = (x.reshape(-1, x.shape[2]) @ self.weight + self.bias).reshape(len(x), -1, 4 * units)
        hidden = np.empty((*x.shape[:2], units), np.float32)
        cell = np.zeros_like(hidden[0])
        for t, total in enumerate(inputs):
            if t:
                total += hidden[t - 1] @ self.recurrent
            gates = np.tanh(0.5 * total[:, : 3 * units]) * 0.5 + 0.5  # a sigmoid that cannot overflow
            cell = gates[:, units : 2 * units] * cell + gates[:, :units] * squash(total[:, 3 * units :])
            hidden[t] = gates[:, 2 * units :] * squash(cell)
        return hidden


@dataclass(frozen=True, eq=False)
class Network:
    """The last k scaled states to a value per action: through the LSTM layers, or else side by side, oldest first."""

    dense: Sequence[Dense]
    k: int = 1
    lstm: Sequence[Lstm] = ()

    def __post_init__(self) -> None:
        require(self.dense and self.k in range(1, WINDOW + 1), f"a network needs a layer, and k from 1 to {WINDOW}")

    def __call__(self, scaled: Floats) -> Floats:
        """[n, at least k, feature] to [n, action]."""
        x = scaled[:, -self.k :]
        if self.lstm:
            x = x.swapaxes(0, 1)
            for cell in self.lstm:
                x = cell(x)
            x = x[-1]
        x = x.reshape(len(scaled), -1)
        for layer in self.dense:
            x = layer(x)
        return x.reshape(len(scaled), -1)
