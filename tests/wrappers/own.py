"""Wrappers as a user would write them."""

import numpy as np
from gymnasium import spaces

import metabench as mb


class Clip(mb.wrappers.Wrapper):
    def __init__(self, limit):
        self.limit = limit

    def apply(self, transition, memory):
        np.clip(transition.reward, -self.limit, self.limit, out=transition.reward)


class Everything(mb.wrappers.Wrapper):
    """Appends a noisy trace of the rewards, and subtracts their running mean."""

    def __init__(self, noise=0.1):
        self.noise = noise
        self.count, self.total = 0.0, np.zeros(1)

    def observation_space(self, space, tasks):
        low, high = np.append(space.low, -np.inf), np.append(space.high, np.inf)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def memory(self, space, tasks):
        return {"trace": (), "count": (), "total": (1,)}

    def apply(self, transition, memory):
        if transition.actions is not None:
            memory["trace"] = 0.5 * memory["trace"] + transition.reward
            memory["count"] += 1
            memory["total"][:, 0] += transition.reward
        noisy = memory["trace"] + self.noise * transition.draws.normal("trace")
        transition.obs = np.column_stack([transition.obs, noisy])
        transition.reward -= self.total / max(self.count, 1)

    def learn(self, memory):
        self.count += memory["count"].sum()
        self.total += memory["total"].sum(axis=0)
        memory["count"][:] = memory["total"][:] = 0

    def state_dict(self):
        return {"count": self.count, "total": self.total.tolist()}

    def load_state_dict(self, state):
        self.count, self.total = state["count"], np.array(state["total"])


class EndAtRandom(mb.wrappers.Wrapper):
    ends_episodes = True

    def apply(self, transition, memory):
        transition.terminated |= transition.draws.uniform("end") < 0.2
