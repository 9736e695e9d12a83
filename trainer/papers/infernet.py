"""InferNet: a network on each state and action, whose outputs over a group should add up to its delayed total."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from features.contract.errors import UserError
from registry.layers import Dense, Indices, Network
from trainer.learner import Progress
from trainer.papers.credit import Credit, Inferred, Vector
from trainer.papers.device import Adam, find_device, one_thread
from trainer.settings import TrainSettings


class InferNet(nn.Module):
    def __init__(self, credit: Credit, settings: TrainSettings) -> None:
        super().__init__()
        self.credit, self.device = credit, find_device(settings.device)
        widths, layers = (credit.state.shape[1] + credit.n_actions, *settings.infernet.hidden), nn.Sequential()
        for inputs, outputs in pairwise(widths):
            layers.extend([nn.Linear(inputs, outputs), nn.LeakyReLU(), nn.Dropout(settings.infernet.dropout)])
        self.layers = layers.append(nn.Linear(widths[-1], 1)).to(self.device)
        for start_at_the_mean in self.layers[-1].parameters():
            nn.init.zeros_(start_at_the_mean)
        self.inputs = self._tensor(np.hstack([credit.state, np.eye(credit.n_actions, dtype=np.float32)[credit.action]]))
        self.bounds = np.searchsorted(credit.group, np.arange(len(credit.total) + 1))
        self.total_unit = float(credit.total.std()) or 1.0
        self.reward_unit = self.total_unit / credit.sums(np.ones(1)).mean()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def errors(self, groups: Indices) -> Tensor:
        """Predicted less observed totals, in standard deviations. Groups lie end to end, so there is no padding."""
        rows = np.concatenate([np.arange(self.bounds[group], self.bounds[group + 1]) for group in groups])
        summing = self._tensor((self.credit.group[rows] == groups[:, None]) * self.credit.weight[rows])
        predicted = summing @ self.layers(self.inputs[rows]).squeeze(1) * self.reward_unit
        return (predicted - self._tensor(self.credit.total[groups] - self.credit.fitting_mean)) / self.total_unit

    @torch.no_grad()
    def squared_errors(self, groups: Indices) -> Vector:
        self.eval()
        return np.concatenate([self.errors(batch).cpu().numpy() ** 2 for batch in _batches(groups, 32)])

    def export(self) -> Network:
        """The one-hot action's weights become a bias for each action."""
        (first, first_bias), *middle, (last, last_bias) = (
            (layer.weight.numpy(force=True).T, layer.bias.numpy(force=True))
            for layer in self.layers
            if isinstance(layer, nn.Linear)
        )
        width, prior_mean = self.credit.state.shape[1], self.credit.spread(self.credit.fitting_mean).mean()
        hidden = [(first[:width], first[width:] + first_bias), *middle]
        output = Dense(last * self.reward_unit, last_bias * self.reward_unit + prior_mean)
        return Network([*(Dense(weight, bias, "leaky_relu") for weight, bias in hidden), output])

    @torch.no_grad()
    def rewards(self) -> Vector:
        self.eval()
        outputs = torch.cat([self.layers(block) for block in self.inputs.split(4096)]).squeeze(1).cpu().numpy()
        return outputs * self.reward_unit + self.credit.spread(self.credit.fitting_mean)


def infer_net(credit: Credit, settings: TrainSettings, progress: Progress, task: str) -> Inferred:
    device = find_device(settings.device)
    with one_thread(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        model = InferNet(credit, settings)
        squared = _train(model, settings, progress, task) * model.total_unit**2
        progress(task, 1)
        return Inferred(
            reward=model.rewards(),
            held_out_error=_error_without_peeking(squared),
            network=model.export(),
            chosen={"epochs": int(squared.mean(1).argmin()) + 1},
            curves={"held_out_rmse_by_epoch": list(enumerate(np.sqrt(squared.mean(1)).tolist(), 1))},
        )


def _train(model: InferNet, settings: TrainSettings, progress: Progress, task: str) -> Vector:
    """Leaves the weights of the best epoch, and returns the held-out squared errors [epoch, group]."""
    own, rng = settings.infernet, np.random.default_rng(settings.seed)
    fitting, held_out = np.flatnonzero(~model.credit.held_out), np.flatnonzero(model.credit.held_out)
    optimiser = Adam(list(model.parameters()), own.learning_rate)
    squared: list[Vector] = []
    for epoch in range(own.max_epochs):
        progress(task, epoch / own.max_epochs)
        model.train()
        for batch in _batches(rng.permutation(fitting), own.batch_episodes):
            optimiser.step(torch.autograd.grad(model.errors(batch).square().mean(), optimiser.weights))
        squared.append(model.squared_errors(held_out))
        if not squared[-1].mean() < 1e4:
            raise UserError(f"InferNet diverged in epoch {epoch + 1}; lower infernet.learning_rate")
        best_epoch = np.mean(squared, axis=1).argmin()
        if best_epoch == epoch:
            best = deepcopy(model.state_dict())
        elif epoch - best_epoch >= own.patience:
            break
    model.load_state_dict(best)
    return np.array(squared, np.float64)


def _error_without_peeking(squared: Vector) -> float:
    """Each half of the held-out groups is scored at the epoch where the other half would have stopped."""
    one, other = np.array_split(squared, 2, axis=1)
    return float(np.sqrt(np.concatenate([one[other.sum(1).argmin()], other[one.sum(1).argmin()]]).mean()))


def _batches(groups: Indices, size: int) -> list[Indices]:
    return np.array_split(groups, -(-len(groups) // size))
