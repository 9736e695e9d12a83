"""A policy as an MLflow pyfunc. It travels inside each model with policy.py, and imports nothing else of ours."""

import re
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from .policy import Mask, Mode, Policy

CONTRACT_ACTIONS = ("WE", "PS", "FWE", "elicit", "tell")


class PolicyModel:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.actions = tuple(dict.fromkeys(action for level in policy.levels.values() for action in level.actions))

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row for each input row: `action` (the best), `critical`, and `q_` and `p_` for each action."""
        table = pd.DataFrame(model_input)
        mode, exploration = self._options(params or {})
        self._check(table)
        level = _text(table, "level", "problem" if "problem" in self.policy.levels else "step")
        actions, allowed = self._allowed(table, level)
        state = table[list(self.policy.features)].to_numpy(np.float32, na_value=np.nan)
        student = table.groupby([name for name in ("study", "student") if name in table], dropna=False).ngroup()
        order, problem = np.argsort(student.to_numpy(), kind="stable"), _text(table, "problem", "")

        q, chances, critical = np.empty(allowed.shape), np.empty(allowed.shape), np.empty(len(table), bool)
        for name in set(level):
            at = order[level[order] == name]
            q[at], chances[at], critical[at] = self.policy.replay(
                name, actions, state[at], student.to_numpy()[at], allowed[at], problem[at], mode, exploration
            )
        best = np.where(allowed, np.nan_to_num(q, nan=-1e300), -np.inf).argmax(1)
        columns = {"action": np.array(actions)[best], "critical": critical}
        for prefix, values in (("q", q), ("p", chances)):
            columns |= {f"{prefix}_{action}": values[:, column] for column, action in enumerate(actions)}
        return pd.DataFrame(columns, index=table.index)

    def _options(self, params: dict[str, Any]) -> tuple[Mode, float]:
        mode, exploration = params.get("mode", self.policy.mode), params.get("exploration", 0.0)
        if mode not in get_args(Mode) or not 0 <= exploration <= 1:
            raise ValueError(f"params: mode must be one of {', '.join(get_args(Mode))}, and exploration from 0 to 1")
        return mode, exploration

    def _check(self, table: pd.DataFrame) -> None:
        if missing := [name for name in ("student", *self.policy.features) if name not in table]:
            raise ValueError(f"the input lacks {len(missing)} of the model's columns, such as {', '.join(missing[:5])}")
        if table["student"].isna().any():
            raise ValueError("student is empty in some rows; name the student in every row")

    def _allowed(self, table: pd.DataFrame, level: np.ndarray) -> tuple[tuple[str, ...], Mask]:
        """The output's actions, and which each row allows: those it lists, or else all of its level's."""
        cells = table["allowed"].map(_names) if "allowed" in table else [()] * len(table)
        kind_of_row, kinds = pd.factorize(pd.Series(list(zip(level, cells, strict=True)), dtype=object))
        listed = [self._listed(*kind) for kind in kinds]
        actions = tuple(dict.fromkeys(self.actions + sum(listed, ())))
        masks = np.array([[action in names for action in actions] for names in listed], bool)
        return actions, masks.reshape(-1, len(actions))[kind_of_row]

    def _listed(self, level: str, names: tuple[str, ...]) -> tuple[str, ...]:
        if level not in self.policy.levels and not (names and level in ("problem", "step")):
            raise ValueError(f"level is {level!r}; this model decides at: {', '.join(self.policy.levels)}")
        if unknown := [name for name in names if name not in self.actions + CONTRACT_ACTIONS]:
            raise ValueError(f"allowed holds {unknown[0]!r}; this model's actions are {', '.join(self.actions)}")
        return names or self.policy.levels[level].actions


def _text(table: pd.DataFrame, column: str, default: str) -> np.ndarray:
    values = table[column] if column in table else pd.Series(default, index=table.index)
    return values.convert_dtypes().astype("string").fillna(default).to_numpy(object)


def _names(cell: Any) -> tuple[str, ...]:
    """The actions in a list, or in text such as `WE,PS` or `["WE", "PS"]`."""
    if isinstance(cell, str):
        return tuple(name for part in re.split(r"""[][,;|"']""", cell) if (name := part.strip()))
    return tuple(cell) if pd.api.types.is_list_like(cell) else ()


def _load_pyfunc(data_path: str) -> PolicyModel:
    """MLflow's entry point."""
    return PolicyModel(Policy.from_bytes(Path(data_path).read_bytes()))
