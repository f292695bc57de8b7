# mypy: ignore-errors
"""PPO with a residual convolutional policy on a pixel-based foraging game."""

import os
import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

SMALL = os.environ.get("SMALL") == "1"
NUM_ENVS, HORIZON, MINIBATCH, EPOCHS = (4, 8, 16, 2) if SMALL else (64, 64, 512, 4)
ITERATIONS, SAVE_EVERY = (4, 2) if SMALL else (20_000, 50)
GRID, CELL = 16, 1 if SMALL else 4
GAMMA, LAMBDA, CLIP, LR = 0.99, 0.95, 0.2, 3e-4
MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
COLOURS = np.array([[20, 20, 30], [60, 220, 80], [230, 50, 40], [240, 240, 255]], dtype=np.uint8)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Forage:
    """A batch of grid worlds. Food pays +1; lava costs 1 and ends the episode, as does starvation."""

    def __init__(self, n: int) -> None:
        self.rng, self.ids = np.random.default_rng(0), np.arange(n)
        self.board = np.zeros((n, GRID, GRID), dtype=np.int64)
        self.pos, self.hunger = np.zeros((n, 2), dtype=np.int64), np.zeros(n, dtype=np.int64)
        self.reset(self.ids)

    def reset(self, ids: np.ndarray) -> None:
        self.board[ids] = self.rng.choice(3, size=(len(ids), GRID, GRID), p=[0.86, 0.1, 0.04])
        self.board[ids, GRID // 2, GRID // 2] = 0
        self.pos[ids], self.hunger[ids] = GRID // 2, 0

    def render(self) -> np.ndarray:
        tiles = self.board.copy()
        tiles[self.ids, self.pos[:, 0], self.pos[:, 1]] = 3
        return COLOURS[tiles].repeat(CELL, axis=2).repeat(CELL, axis=1)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self.pos = np.clip(self.pos + MOVES[action], 0, GRID - 1)
        tile = self.board[self.ids, self.pos[:, 0], self.pos[:, 1]]
        self.board[self.ids, self.pos[:, 0], self.pos[:, 1]] = 0
        self.hunger = np.where(tile == 1, 0, self.hunger + 1)
        done = (tile == 2) | (self.hunger >= 50)
        self.reset(np.flatnonzero(done))
        return self.render(), (tile == 1).astype(np.float32) - (tile == 2), done.astype(np.float32)


class Residual(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.ReLU(), nn.Conv2d(c, c, 3, padding=1), nn.ReLU(), nn.Conv2d(c, c, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = []
        for c_in, c in [(3, 16), (16, 32), (32, 32)]:
            layers += [nn.Conv2d(c_in, c, 3, padding=1), nn.MaxPool2d(3, 2, 1), Residual(c), Residual(c)]
        flat = 32 * (GRID * CELL // 8) ** 2
        self.trunk = nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(flat, 256), nn.ReLU())
        self.actor, self.critic = nn.Linear(256, len(MOVES)), nn.Linear(256, 1)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(obs.permute(0, 3, 1, 2).contiguous().float() / 255)
        return self.actor(hidden), self.critic(hidden).squeeze(-1)


def ppo_loss(agent: Agent, obs: Tensor, action: Tensor, old_logp: Tensor, adv: Tensor, target: Tensor) -> Tensor:
    logits, value = agent(obs)
    dist = Categorical(logits=logits)
    ratio = (dist.log_prob(action) - old_logp).exp()
    adv = (adv - adv.mean()) / (adv.std() + 1e-8)
    surrogate = torch.min(ratio * adv, ratio.clamp(1 - CLIP, 1 + CLIP) * adv).mean()
    return -surrogate + 0.5 * (value - target).pow(2).mean() - 0.01 * dist.entropy().mean()


@torch.no_grad()
def rollout(agent: Agent, env: Forage) -> tuple[list[Tensor], float]:
    obs, steps = torch.from_numpy(env.render()).to(device), []
    for _ in range(HORIZON):
        logits, value = agent(obs)
        dist = Categorical(logits=logits)
        action = dist.sample()
        next_obs, reward, done = (torch.from_numpy(x).to(device) for x in env.step(action.cpu().numpy()))
        steps.append((obs, action, dist.log_prob(action), value, reward, done))
        obs = next_obs
    frames, actions, logps, values, rewards, dones = (torch.stack(x) for x in zip(*steps, strict=True))
    adv, running, next_value = torch.zeros_like(rewards), 0.0, agent(obs)[1]
    for t in reversed(range(HORIZON)):
        discount = GAMMA * (1 - dones[t])
        running = rewards[t] + discount * next_value - values[t] + LAMBDA * discount * running
        adv[t], next_value = running, values[t]
    return [x.flatten(0, 1) for x in (frames, actions, logps, adv, adv + values)], rewards.mean().item()


def main() -> None:
    torch.manual_seed(0)
    env, agent = Forage(NUM_ENVS), Agent().to(device)
    optimizer = torch.optim.Adam(agent.parameters(), lr=LR, eps=1e-5)
    for iteration in range(1, ITERATIONS + 1):
        start = time.perf_counter()
        optimizer.param_groups[0]["lr"] = LR * (1 - (iteration - 1) / ITERATIONS)
        batch, reward = rollout(agent, env)
        losses = []
        for _ in range(EPOCHS):
            for index in torch.randperm(NUM_ENVS * HORIZON, device=device).split(MINIBATCH):
                optimizer.zero_grad()
                loss = ppo_loss(agent, *(x[index] for x in batch))
                loss.backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
                losses.append(loss.item())
        ms = 1000 * (time.perf_counter() - start)
        print(f"iter {iteration} reward {reward:.4f} loss {np.mean(losses):.4f} {ms:.2f} ms/step", flush=True)
        if iteration % SAVE_EVERY == 0:
            torch.save({"agent": agent.state_dict(), "optimizer": optimizer.state_dict()}, "forage_ppo.pt")


if __name__ == "__main__":
    main()
