"""The peer for the grid: DQN as a researcher would write it in plain torch, with torch's defaults."""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from trainer.papers.qlearning import Job
from trainer.settings import DqnSettings


class Recurrent(nn.Module):
    def __init__(self, features: int, units: tuple[int, ...]) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, units[0], len(units), batch_first=True)

    def forward(self, windows: Tensor) -> Tensor:
        return self.lstm(windows)[0][:, -1]


def network(own: DqnSettings, features: int, actions: int) -> nn.Module:
    if own.network == "lstm":
        return nn.Sequential(Recurrent(features, own.lstm_units), nn.Linear(own.lstm_units[-1], actions))
    layers = nn.Sequential(nn.Flatten())
    for inputs, units in pairwise((features * own.k, *own.fc_units)):
        layers.extend([nn.Linear(inputs, units), nn.ReLU()])
    return layers.append(nn.Linear(own.fc_units[-1], actions))


def fit(job: Job) -> None:
    own, samples = job.settings.dqn, job.samples
    windows = torch.from_numpy(samples.scaled[samples.window[:, -own.k :]])
    following, action = windows.roll(-1, 0), torch.from_numpy(samples.action)[:, None]
    reward, discount = torch.tensor(job.reward).float(), torch.tensor(job.settings.discount * ~samples.last).float()
    main = network(own, windows.shape[2], samples.allowed.shape[1])
    target = deepcopy(main)
    optimiser = torch.optim.Adam(main.parameters(), own.learning_rate, weight_decay=own.l2)
    for step in range(own.iterations):
        if step % own.sync_every == 0:
            target.load_state_dict(main.state_dict())
        rows = torch.randint(len(reward), (own.batch,))
        with torch.no_grad():
            ahead = following[rows]
            scores = target(ahead)
            best = (main(ahead) if own.double else scores).argmax(1, keepdim=True)
            wanted = reward[rows] + discount[rows] * scores.gather(1, best).squeeze(1)
        loss = nn.functional.mse_loss(main(windows[rows]).gather(1, action[rows]).squeeze(1), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
