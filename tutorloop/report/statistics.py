"""Classroom statistics. Each function takes one row a student, with `arm` and `unit`, and gives table rows.

`unit` is what was randomised: the student, or the class. Tests and intervals run on the units' means, which keeps
their error rates with as few as two classes an arm. Cohen's d is always in standard deviations between students.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS, RegressionResults

from tutorloop.rows import Row

NO_SPREAD = 1e-9


def unit_means(students: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return students.dropna(subset=columns).groupby(["arm", "unit"], sort=False)[columns].mean().reset_index()


@dataclass(frozen=True)
class ArmModel:
    """A mean for each arm, and with a covariate, one common slope: the model of ANOVA and ANCOVA."""

    arms: list[str]
    fit: RegressionResults
    pooled_sd: float
    sizes: "pd.Series[int]"

    @classmethod
    def of(cls, students: pd.DataFrame, measure: str, covariate: str | None = None) -> "ArmModel | None":
        """None where the data leave no error to estimate. A constant covariate is left out."""
        columns = [measure, covariate] if covariate else [measure]
        students = students.dropna(subset=columns)
        units = unit_means(students, columns)
        arms = list(units["arm"].unique())
        design = (units["arm"].to_numpy()[:, None] == np.array(arms, object)).astype(float)
        if covariate and (units.groupby("arm")[covariate].std() > NO_SPREAD).any():
            design = np.column_stack([design, units[covariate] - units[covariate].mean()])
        if len(units) <= design.shape[1]:
            return None
        fit = OLS(units[measure].to_numpy(float), design).fit()
        by_arm = students.groupby("arm")[measure]
        pooled_sd = np.sqrt(((students[measure] - by_arm.transform("mean")) ** 2).sum() / (len(students) - len(arms)))
        return cls(arms, fit, pooled_sd, by_arm.size()) if np.sqrt(fit.scale) > NO_SPREAD else None

    def _weights(self, arm: str) -> np.ndarray:
        return np.eye(len(self.fit.params))[self.arms.index(arm)]

    def omnibus(self) -> Row:
        """Whether the arms differ at all. Needs two arms."""
        test = self.fit.f_test(np.array([self._weights(arm) - self._weights(self.arms[0]) for arm in self.arms[1:]]))
        row = _f_row(float(test.fvalue), int(test.df_num), int(test.df_denom))
        return row | ({"slope": self.fit.params[-1]} if len(self.fit.params) > len(self.arms) else {})

    def means(self, alpha: float) -> list[Row]:
        """Each arm's mean, at the average pretest if the model has one."""
        return [
            {"arm": arm, "n": self.sizes[arm], "mean": mean, "low": low, "high": high}
            for arm, mean, (low, high) in zip(self.arms, self.fit.params, self.fit.conf_int(alpha), strict=False)
        ]

    def contrasts(self, pairs: Sequence[tuple[str, str]], alpha: float) -> list[Row]:
        """First arm minus second, with Holm's correction over the pairs."""
        rows = [self._contrast(arm, versus, alpha) for arm, versus in pairs if {arm, versus} <= set(self.arms)]
        return _with_holm(rows)

    def _contrast(self, arm: str, versus: str, alpha: float) -> Row:
        test = self.fit.t_test(self._weights(arm) - self._weights(versus))
        difference, error, df = test.effect.item(), test.sd.item(), int(self.fit.df_resid)
        low, high = test.conf_int(alpha)[0]
        d = difference / self.pooled_sd
        # The second term is the uncertainty of the standard deviation itself (Hedges and Olkin).
        d_error = np.sqrt((error / self.pooled_sd) ** 2 + d**2 / (2 * (self.sizes.sum() - len(self.arms))))
        d_margin = stats.t.isf(alpha / 2, df) * d_error
        row = {"arm": arm, "versus": versus, "difference": difference, "low": low, "high": high}
        row |= {"d": d, "d_low": d - d_margin, "d_high": d + d_margin}
        return row | {"t": difference / error, "df": df, "p": test.pvalue.item()}

    def equivalence(self, pairs: Sequence[tuple[str, str]], margin_d: float, alpha: float) -> list[Row]:
        """Two one-sided tests that a difference lies within `margin_d` standard deviations of nothing."""
        margin = margin_d * self.pooled_sd
        return _with_holm(
            [
                {key: row[key] for key in ("arm", "versus", "difference", "low", "high")}
                | {"margin": margin, "p": self._within(margin, row["arm"], row["versus"])}
                for row in self.contrasts(pairs, 2 * alpha)
            ]
        )

    def _within(self, margin: float, arm: str, versus: str) -> float:
        test = self.fit.t_test(self._weights(arm) - self._weights(versus))
        return stats.t.sf((margin - abs(test.effect.item())) / test.sd.item(), self.fit.df_resid)


def _f_row(f: float, df1: int, df2: int) -> Row:
    return {"F": f, "df1": df1, "df2": df2, "p": stats.f.sf(f, df1, df2), "eta2": f * df1 / (f * df1 + df2)}


def _with_holm(rows: list[Row]) -> list[Row]:
    """statsmodels has this too, but runs the garbage collector on each call, which takes longer than the report."""
    ordered = sorted(row["p"] for row in rows)
    corrected = dict(zip(ordered, np.maximum.accumulate(np.arange(len(rows), 0, -1) * ordered), strict=True))
    return [row | {"p_holm": min(1.0, corrected[row["p"]])} for row in rows]


def improvement(students: pd.DataFrame, before: str, after: str, alpha: float) -> Row | None:
    """Repeated measures on two tests, whose F is the square of the paired t."""
    units = unit_means(students, [before, after])
    gain = units[after] - units[before]
    if not gain.std() > NO_SPREAD:
        return None
    test = stats.ttest_1samp(gain, 0)
    low, high = test.confidence_interval(1 - alpha)
    return {"gain": gain.mean(), "low": low, "high": high} | _f_row(test.statistic**2, 1, int(test.df))


def correlation(students: pd.DataFrame, x: str, y: str, alpha: float) -> Row | None:
    pairs = students[[x, y]].dropna()
    if len(pairs) < 4 or not (pairs.std() > NO_SPREAD).all():
        return None
    test = stats.pearsonr(pairs[x], pairs[y])
    low, high = test.confidence_interval(1 - alpha)
    return {"r": test.statistic, "low": low, "high": high, "df": len(pairs) - 2, "p": test.pvalue}


def sample_ratio(students: pd.DataFrame, shares: dict[str, float]) -> Row:
    """Whether the units fell into the arms in the planned shares."""
    counts = students.groupby("arm")["unit"].nunique().reindex(list(shares), fill_value=0).to_numpy()
    planned = np.array(list(shares.values()))
    test = stats.chisquare(counts, counts.sum() * planned / planned.sum())
    return {"chi2": test.statistic, "df1": len(shares) - 1, "p": test.pvalue}


def completion(students: pd.DataFrame) -> Row | None:
    """Whether the share with `completed` depends on the arm."""
    counts = pd.crosstab(students["arm"], students["completed"])
    if min(counts.shape) < 2:
        return None
    test = stats.chi2_contingency(counts, correction=False)
    return {"chi2": test.statistic, "df1": int(test.dof), "p": test.pvalue}
