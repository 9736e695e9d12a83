"""What a policy is: the one form that every learner exports, its bytes, and its inference.

A copy of this file travels inside each registered model, so it imports only numpy and safetensors.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

FORMAT = 1
WINDOW = 3
Mode = Literal["full", "critical_optimal", "critical_suboptimal"]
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


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise BrokenModel(fault)


def _store_as_float32(part: Any, *names: str) -> None:
    for name in names:
        array = np.ascontiguousarray(getattr(part, name), dtype=np.float32)
        _require(np.isfinite(array).all(), f"{type(part).__name__}.{name} is not finite")
        object.__setattr__(part, name, array)


def history(group: NDArray[Any]) -> tuple[Indices, Indices]:
    """Each row's window within its run of equal `group`: rows [n, 3], oldest first, and how many are real [n]."""
    row = np.arange(len(group))
    first = np.maximum.accumulate(np.where(group != np.roll(group, 1), row, 0))
    return np.maximum(row[:, None] + np.arange(1 - WINDOW, 1), first[:, None]), np.minimum(row - first + 1, WINDOW)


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
        _require(shapes == {(self.low.size,)}, "the scaler's arrays differ in shape")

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
        _require(self.activation in (*ACTIVATIONS, "rbf"), f"there is no activation {self.activation!r}")
        _require(self.weight.shape[1:] == self.bias.shape[-1:], "a layer's weight and bias differ in width")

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
        _require(self.activation in ACTIVATIONS, f"there is no activation {self.activation!r}")
        shapes = {self.weight.shape[1:], self.recurrent.shape[1:], self.bias.shape}
        _require(shapes == {(4 * len(self.recurrent),)}, "an LSTM layer's arrays differ in width")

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
        _require(self.dense and self.k in range(1, WINDOW + 1), f"a network needs a layer, and k from 1 to {WINDOW}")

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


@dataclass(frozen=True, eq=False)
class Head:
    """The Q-networks for one problem, or for all. A state is critical where its Q gap exceeds `gap_threshold`."""

    q: Network
    gap_threshold: float
    critical_q: Network | None = None
    """A Critical DQN. If there is one, it gives the Q gap, and acts in the two critical modes."""

    def __post_init__(self) -> None:
        _require(self.gap_threshold >= 0, "the Q gap's threshold is not a number from 0 up")


@dataclass(frozen=True, eq=False)
class RewardTest:
    """A state is also critical where an allowed action's inferred reward lies outside [low, high]."""

    network: Network
    low: float
    high: float

    def __post_init__(self) -> None:
        _require(self.low <= self.high, "the reward thresholds are out of order")

    def __call__(self, scaled: Floats, allowed: Mask) -> Mask:
        reward = self.network(scaled)
        return np.any(((reward < self.low) | (reward > self.high)) & allowed, axis=1)


@dataclass(frozen=True, eq=False)
class LevelPolicy:
    """The policy of one level. A problem without a head of its own uses the pooled one."""

    actions: tuple[str, ...]
    scaler: Scaler
    pooled: Head
    by_problem: Mapping[str, Head] = field(default_factory=dict)
    reward_test: RewardTest | None = None
    k: int = field(init=False)

    def __post_init__(self) -> None:
        _require(0 < len(self.actions) == len(set(self.actions)), "a level's actions are missing or repeated")
        heads = (self.pooled, *self.by_problem.values())
        networks = [network for head in heads for network in (head.q, head.critical_q) if network]
        networks += [self.reward_test.network] if self.reward_test else []
        for network in networks:
            try:
                values = network(np.zeros((2, WINDOW, self.scaler.low.size), np.float32))
            except ValueError:
                raise BrokenModel("a network's layers do not fit the features or each other") from None
            _require(values.shape == (2, len(self.actions)), "a network does not give one value per action")
        object.__setattr__(self, "k", max(network.k for network in networks))

    def scale(self, windows: Floats, depth: Indices) -> Floats:
        """The last k rows, scaled. A row from before the student's first decision is all zeros."""
        scaled = self.scaler(windows[:, -self.k :])
        if self.k > 1:
            scaled[np.arange(self.k, 0, -1) > depth[:, None]] = 0
        return scaled

    def assess(self, scaled: Floats, allowed: Mask, problems: Sequence[str | None], mode: Mode) -> tuple[Floats, Mask]:
        """Q-values and criticality, with columns in this level's own order."""
        if not self.by_problem:
            return self._assess(self.pooled, scaled, allowed, mode)
        rows_of: dict[Head, list[int]] = {}
        for row, problem in enumerate(problems):
            rows_of.setdefault(self.by_problem.get(problem or "", self.pooled), []).append(row)
        q, critical = np.empty(allowed.shape, np.float32), np.empty(len(allowed), bool)
        for head, rows in rows_of.items():
            q[rows], critical[rows] = self._assess(head, scaled[rows], allowed[rows], mode)
        return q, critical

    def _assess(self, head: Head, scaled: Floats, allowed: Mask, mode: Mode) -> tuple[Floats, Mask]:
        q = (head.critical_q or head.q)(scaled)
        critical = q_gap(q, allowed) > head.gap_threshold
        if self.reward_test:
            critical |= self.reward_test(scaled, allowed) & (allowed.sum(1) > 1)
        return head.q(scaled) if head.critical_q and mode == "full" else q, critical


def q_gap(q: Floats, allowed: Mask) -> Floats:
    """The highest allowed Q minus the lowest; NaN where nothing is allowed."""
    q = np.where(allowed, q, np.nan)
    return np.fmax.reduce(q, 1) - np.fmin.reduce(q, 1)


def draw_probabilities(q: Floats, allowed: Mask, critical: Mask, mode: Mode, exploration: float) -> NDArray[np.float64]:
    """The best allowed action (or the worst), sharing ties; uniform where the mode or a NaN leaves it open."""
    q = np.where(allowed, -q if mode == "critical_suboptimal" else q, np.nan)
    wanted = q == np.fmax.reduce(q, 1, keepdims=True)
    decided = wanted.any(1) if mode == "full" else critical
    wanted = np.where(decided[:, None], wanted, allowed)
    chances = wanted * ((1 - exploration) / wanted.sum(1, keepdims=True))
    return chances + allowed * (exploration / allowed.sum(1, keepdims=True)) if exploration else chances


@cache
def _shared_columns(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[Indices, Indices]:
    pairs = [(ours.index(action), column) for column, action in enumerate(theirs) if action in ours]
    own_columns, their_columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return own_columns, their_columns


@dataclass(frozen=True, eq=False)
class Policy:
    features: tuple[str, ...]
    skill_slots: tuple[str, ...]
    levels: Mapping[str, LevelPolicy]
    mode: Mode = "full"
    """How it acts unless the caller says otherwise."""

    def __post_init__(self) -> None:
        _require(self.levels and self.mode in get_args(Mode), "a policy needs a level and a known mode")
        for name, level in self.levels.items():
            _require(
                level.scaler.low.size == len(self.features), f"the {name} level's scaler does not fit the features"
            )

    def choose(
        self,
        level: str,
        actions: Sequence[str],
        windows: Floats,
        depth: Indices,
        allowed: Mask,
        problems: Sequence[str | None],
        mode: Mode | None = None,
        exploration: float = 0.0,
    ) -> tuple[Floats, NDArray[np.float64], Mask]:
        """Q-values [n, action], probabilities [n, action] and criticality [n], with columns in the order of `actions`.

        `windows` is [n, 3, feature], oldest first, and its last `depth` [n] rows are real. Each row allows some action.
        An action that was never learned has a NaN Q, and is drawn only by exploration or for want of another.
        """
        mode, own = mode or self.mode, self.levels.get(level)
        if own and own.actions == tuple(actions) and len(allowed):
            q, critical = own.assess(own.scale(windows, depth), allowed, problems, mode)
        else:
            q, critical = np.full(allowed.shape, np.nan, np.float32), np.zeros(len(allowed), bool)
            if own and len(allowed):
                ours, theirs = _shared_columns(own.actions, tuple(actions))
                own_allowed = np.zeros((len(allowed), len(own.actions)), bool)
                own_allowed[:, ours] = allowed[:, theirs]
                own_q, critical = own.assess(own.scale(windows, depth), own_allowed, problems, mode)
                q[:, theirs] = own_q[:, ours]
        return q, draw_probabilities(q, allowed, critical, mode, exploration), critical

    def replay(
        self,
        level: str,
        actions: Sequence[str],
        state: Floats,
        student: NDArray[Any],
        allowed: Mask,
        problems: NDArray[Any],
        mode: Mode | None = None,
        exploration: float = 0.0,
    ) -> tuple[Floats, NDArray[np.float64], Mask]:
        """`choose` for each row of a log: `state` is [n, feature], with each student's rows together and in order."""
        rows, depth = history(student)
        parts = [
            self.choose(
                level, actions, state[rows[at]], depth[at], allowed[at], problems[at].tolist(), mode, exploration
            )
            for at in (slice(start, start + 4096) for start in range(0, len(state) or 1, 4096))
        ]
        q, probabilities, critical = (np.concatenate(part) for part in zip(*parts, strict=True))
        return q, probabilities, critical

    def to_bytes(self) -> bytes:
        """One safetensors blob. Its metadata holds the format, the structure as JSON, and a checksum."""
        tensors: dict[str, Floats] = {}
        spec = _encode(self, tensors)
        header = {"format": FORMAT, "policy": spec, "sha256": _checksum(spec, tensors)}
        return safetensors.numpy.save(tensors, {"tutorloop": json.dumps(header)})

    @staticmethod
    def from_bytes(blob: bytes) -> "Policy":
        try:
            tensors = safetensors.numpy.load(blob)
            header = json.loads(
                json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])["__metadata__"]["tutorloop"]
            )
            _require(header["format"] == FORMAT, f"it has format {header['format']}, and this release reads {FORMAT}")
            _require(header["sha256"] == _checksum(header["policy"], tensors), "its checksum is wrong")
            policy = _decode(header["policy"], tensors)
            _require(isinstance(policy, Policy), "it holds only part of a policy")
        except (safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, BrokenModel) else f"it is not a tutorloop policy ({error!r})"
            raise BrokenModel(f"cannot load the model: {cause}; train it again or use another version") from None
        return policy


_PARTS = {part.__name__: part for part in (Scaler, Dense, Lstm, Network, Head, RewardTest, LevelPolicy, Policy)}


def _encode(value: Any, tensors: dict[str, Floats]) -> Any:
    """JSON for `value`. Each array moves to `tensors`, and each object becomes {kind: content}."""
    if isinstance(value, np.ndarray):
        tensors[name := str(len(tensors))] = value
        return {"tensor": name}
    if is_dataclass(value):
        return {
            type(value).__name__: {f.name: _encode(getattr(value, f.name), tensors) for f in fields(value) if f.init}
        }
    if isinstance(value, Mapping):
        return {"map": {key: _encode(item, tensors) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode(item, tensors) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(spec: Any, tensors: Mapping[str, Floats]) -> Any:
    if isinstance(spec, list):
        return tuple(_decode(item, tensors) for item in spec)
    if not isinstance(spec, dict):
        return spec
    ((kind, content),) = spec.items()
    if kind == "tensor":
        return tensors[content]
    items = {key: _decode(item, tensors) for key, item in content.items()}
    return items if kind == "map" else _PARTS[kind](**items)


def _checksum(spec: Any, tensors: Mapping[str, Floats]) -> str:
    digest = hashlib.sha256(json.dumps(spec).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
