"""The figures that a run leaves in MLflow, as PNG files."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from registry.policy import RewardTest
from trainer.learner import Curve
from trainer.papers.credit import Inferred

BLUE, GREY, RED = "#0072b2", "#9aa5ad", "#c1272d"


def pdis_figure(estimates: Mapping[str, tuple[float, float]], winner: str) -> bytes:
    """Ausin et al., Figure 4. Each model has a PDIS and its standard error."""
    axes = _axes("Held-out PDIS of each model, with one standard error", "", "PDIS less the random policy's")
    values, errors = np.array(list(estimates.values())).T
    labels = [name.replace(" ", "\n") for name in estimates]
    colours = [BLUE if name == winner else GREY for name in estimates]
    bars = axes.bar(labels, values, color=colours, yerr=errors, error_kw={"elinewidth": 1, "capsize": 3})
    line = axes.axhline(0, color=RED)
    axes.legend([bars[list(estimates).index(winner)], line], ["selected", "random policy"], frameon=False)
    return _png(axes)


def ecr_figure(curves: Mapping[str, Curve], model: str) -> bytes:
    """Ausin et al., Figure 5."""
    axes = _axes(f"ECR during training: {model}", "Iteration", "Mean best Q of held-out students' first states")
    for (name, curve), colour, style in zip(curves.items(), (BLUE, RED), ("-", "--"), strict=False):
        axes.plot(*zip(*curve, strict=True), style, color=colour, label=name, marker="o" if len(curve) < 10 else "")
    axes.legend(frameon=False)
    return _png(axes)


def reward_figure(inferred: Inferred, test: RewardTest | None) -> bytes:
    """The sorted rewards, on which Ju et al. find their elbows."""
    axes = _axes("Inferred immediate rewards, sorted", "Percentile of decisions", "Reward")
    order = np.argsort(inferred.reward)[np.linspace(0, len(inferred.reward) - 1, 1000).astype(int)]
    percentile, reward = np.linspace(0, 100, len(order)), inferred.reward[order]
    axes.plot(percentile, reward, color=BLUE, label="inferred reward")
    if inferred.variance is not None:
        sd = np.sqrt(inferred.variance[order])
        axes.fill_between(percentile, reward - sd, reward + sd, color=BLUE, alpha=0.2, lw=0, label="one posterior SD")
    if test:
        axes.hlines([test.low, test.high], 0, 100, RED, "dashed", label="critical beyond these")
    axes.legend(frameon=False, loc="upper left")
    return _png(axes)


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure((9.5, 4.8), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
