"""Multi-task PPO in TorchRL on MT1 reach, with the verifier watching what it collects.

pip install torchrl
python examples/ppo_torchrl.py
"""

import torch
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import GymWrapper, default_info_dict_reader
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import metabench as mb

ENVS, HORIZON = 50, 50
EPOCHS, MINIBATCH = 4, 250


def make_env(tasks):
    # TorchRL resets the sub-environments itself. Its default spec, float32, would round the ids.
    env = GymWrapper(mb.make_vec(tasks, ENVS, autoreset_mode="disabled"))
    spec = Composite(task_id=Unbounded((ENVS,), dtype=torch.int64), shape=(ENVS,))
    env.set_info_dict_reader(default_info_dict_reader(["task_id"], spec=spec))
    return env


def network(outputs):
    scale = torch.nn.Linear(39, 39, bias=False)  # Positions are in metres, so they vary little.
    scale.weight.data = 5 * torch.eye(39)
    return torch.nn.Sequential(scale.requires_grad_(False), MLP(39, outputs, num_cells=[64, 64]))


def train(tasks, iterations, seed=0):
    torch.manual_seed(seed)
    normal = torch.nn.Sequential(network(4), AddStateIndependentNormalScale(4))
    actor = ProbabilisticActor(
        TensorDictModule(normal, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=IndependentNormal,
        return_log_prob=True,
    )
    critic = ValueOperator(network(1), ["observation"])
    advantage = GAE(gamma=0.9, lmbda=0.9, value_network=critic)
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
    optimizer = torch.optim.Adam(loss.parameters(), 2e-3)

    verifier, size = mb.Verifier(tasks), ENVS * HORIZON
    collector = Collector(
        make_env(tasks),
        actor,
        frames_per_batch=size,
        total_frames=iterations * size,
        auto_register_policy_transforms=True,
    )
    for iteration, batch in enumerate(collector):
        for task_ids in batch["next", "task_id"].T:  # One info for each step of the environments.
            verifier.update({"task_id": task_ids})
        print(f"{iteration:>3}: return {batch['next', 'reward'].sum() / ENVS:.0f}")
        batch["next", "reward"] = batch["next", "reward"] / 50
        with torch.no_grad():
            steps = advantage(batch).reshape(-1)
        for _ in range(EPOCHS):
            for rows in torch.randperm(size).split(MINIBATCH):
                losses = loss(steps[rows])
                optimizer.zero_grad()
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                optimizer.step()
    collector.shutdown()
    return normal[0], verifier.report()


def evaluate(mean_action, tasks):
    def policy(obs, rng):
        return mean_action(torch.from_numpy(obs))

    return mb.evaluate(policy, tasks, adaptation_steps=0, episodes=1)


if __name__ == "__main__":
    torch.set_num_threads(1)  # The networks are small, and the simulator has threads of its own.
    tasks = mb.MT1("reach", horizon=HORIZON).train_tasks
    mean_action, report = train(tasks, iterations=30)
    print(report, evaluate(mean_action, tasks), sep="\n")
