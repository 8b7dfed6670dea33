"""A family of your own, from its definition to a verified collect.

python examples/custom_family.py
metabench --import examples/custom_family.py collect tasks/custom-sled.yaml --split test
"""

import numpy as np
from gymnasium import spaces

import metabench as mb

TIMESTEP = 0.05  # s
THRUST = 4.0  # m/s² at an action of 1
GRAVITY = 9.81  # m/s²
TRACK = 3.0  # m from the middle to either end
TOP_SPEED = 5.0  # m/s
TOLERANCE = 0.05  # m, and m/s


@mb.register("sled-v1")
class Sled(mb.Family):
    """Drive a sled along a slope of unknown steepness, and hold it at the goal."""

    horizon = 100
    task_space = {"goal": mb.Uniform(-2, 2), "slope": mb.Uniform(-0.3, 0.3)}  # m, rad
    action_space = spaces.Box(-1.0, 1.0, (1,))
    observation_space = spaces.Box(-TOP_SPEED, TOP_SPEED, (3,))
    # The part called "goal" is zeroed for the learner wherever goals are hidden.
    observation_parts = {"position": slice(0, 1), "speed": slice(1, 2), "goal": slice(2, 3)}
    parameters = {
        **mb.Family.parameters,
        "drag": mb.Parameter("share of its speed that the sled loses per second", 0.5, 0, 10),
    }

    # Every array has one row for each slot. `state` also holds the task and the parameters.

    def start(self, task, draws):
        rest = np.zeros(len(task["goal"]))
        position = rest if draws is None else mb.Uniform(-0.5, 0.5).sample(draws, "position")
        return {"position": position, "speed": rest}

    def step(self, state, actions, draws):
        pull = GRAVITY * np.sin(state["slope"]) + state["drag"] * state["speed"]
        speed = state["speed"] + TIMESTEP * (THRUST * actions[:, 0] - pull)
        state["speed"] = speed.clip(-TOP_SPEED, TOP_SPEED)
        state["position"] = (state["position"] + TIMESTEP * state["speed"]).clip(-TRACK, TRACK)
        distance = np.abs(state["position"] - state["goal"])
        parked = (distance < TOLERANCE) & (np.abs(state["speed"]) < TOLERANCE)
        return mb.Outcome(reward=-distance, success=parked)

    def observe(self, state):
        return np.stack([state["position"], state["speed"], state["goal"]], axis=1)

    def expert(self, obs, task):
        wanted = 4 * (task["goal"] - obs[:, 0]) - 4 * obs[:, 1] + GRAVITY * np.sin(task["slope"])
        return (wanted[:, None] / THRUST).clip(-1.0, 1.0)


def main():
    benchmark = mb.Benchmark.from_families(
        train=[{"family": "sled", "task_space": {"slope": mb.Uniform(-0.1, 0.1)}}],
        test=[
            {
                "family": "sled",
                "tasks": 20,
                "task_space": {"slope": mb.MultiRangeUniform([[-0.3, -0.2], [0.2, 0.3]])},
            }
        ],
        name="steep-sled",
    )
    print(benchmark)
    randomize = {"drag": mb.LogUniform(0.25, 1)}
    with mb.Sampler(benchmark.test_tasks, workers=2, randomize=randomize) as sampler:
        tasks = sampler.sample_tasks()
        rollouts = sampler.collect([mb.expert(task) for task in tasks], tasks)
        print(f"The expert ends at the goal in {rollouts.final_success.mean():.0%} of episodes.")
        print(sampler.report())


if __name__ == "__main__":
    main()
