"""Checks at full size that the lockbox's robot level is the game, and measures its speed.

    python benchmarks/lockbox_robot.py             # all but `learn`, in under two minutes
    python benchmarks/lockbox_robot.py speed       # or any of: game, secrets, force, speed, learn

It exits with an error if a claim does not hold. The tests run the same functions on fewer episodes.
"""

import argparse
import time

import numpy as np

import metabench as mb
from metabench import tabletop as tt
from metabench.families.lockbox import hand, scene
from metabench.families.lockbox.embodied import embody
from metabench.families.lockbox.robot import Robot
from metabench.families.lockbox.rules import SIZES

SNAP = 25
"""The physics steps that a knob is given to cross over, before its distance counts as straying."""


class Watched(Robot):
    """The robot level, whose reward is the furthest that a part or the lid has strayed so far.

    That is a share of the way from its recorded position to its other one, at any physics step.
    """

    def start(self, task, draws):
        count = len(task["wiring"])
        watch = {"stray": np.zeros(count), "age": np.full((count, self.joint_count), SNAP)}
        return super().start(task, draws) | watch

    def update(self, s):
        changes = super().update(s)
        towards = np.where(s.centers > 0, -1, 1) / scene.strokes(self.size)
        stray = np.where(s.age >= SNAP, (s.joints - s.centers) * towards, 0).max(axis=1)
        age = np.where(changes.get("centers", s.centers) == s.centers, s.age + 1, 0)
        return changes | {"age": age, "stray": np.maximum(s.stray, stray)}

    def reward(self, s):
        return s.stray / 8

    def success(self, s):
        return np.zeros(len(s.hand), bool)


def tasks_of(family, size, count, **rules):
    return mb.ML1(family, size=size, tasks_per_family=count, **rules).train_tasks


def slots_of(tasks, **options):
    envs = mb.make_vec(tasks, len(tasks), threads=1, **options)
    envs.set_task(list(tasks))
    return envs


def allowed(tasks, thrown, rows):
    """Whether each task lets that row move, straight from the definition of a wiring."""
    locks = tasks.goals.reshape(len(tasks), -1, thrown.shape[1])[np.arange(len(tasks)), rows]
    return ~((locks == 1) & (thrown == 0) | (locks == -1) & (thrown == 1)).any(axis=1)


def play_both_levels(size, slots, episodes, random_init):
    """Random tries by the scripted hand. Returns their number, and how many the game saw otherwise."""
    robot_tasks = tasks_of("lockbox-robot", size, slots, random_init=random_init)
    asked, rng, size = [], np.random.default_rng(0), SIZES[size]

    def game_policy(obs, _):
        asked.append((obs, rng.integers(size.rows, size=len(obs))))
        return asked[-1][1]

    policy, tries, differing = embody(game_policy), 0, 0
    with slots_of(robot_tasks) as robot, slots_of(tasks_of("lockbox", size.name, slots)) as game:
        for episode in range(episodes):
            asked.clear()
            obs, _ = robot.reset(seed=episode)
            for _ in range(robot_tasks.horizon):
                obs, *_ = robot.step(policy(obs))
            shown, playing = game.reset()[0], np.ones(slots, bool)
            for number, (seen, rows) in enumerate(asked):
                tries += playing.sum() * (number > 0)
                differing += (seen != shown).any(axis=1)[playing].sum()
                shown, _, ended, *_ = game.step(rows)
                playing &= ~ended
            differing += playing.sum()  # The robot's policy must be shown the last outcome too.
    return int(tries), int(differing)


def abuse(name, s, step, rng, knobs):
    """Actions `(n, 4)` that maltreat the `knobs` `(n,)`, whatever they do."""
    s, count = s.focus(knobs), len(knobs)
    wobble = rng.choice([-1.0, 1.0], (count, 4))
    before = s.object * (1, 0, 0) + (0, hand.FRONT - 0.02, hand.LOW)
    if name == "two parts at once":  # Open fingers reach two knobs, and a fist the gap between.
        before[:, 0] -= np.sign(before[:, 0] + 1e-3) * scene.PITCH / 2
        actions = tt.move_to(s, before, np.where(s.opening < 0.55 * (knobs % 2), -0.3, 0.3))
        actions[:, 1] = 1 if step % 8 >= 5 else -1
    elif name == "leaning":
        actions = tt.move_to(s, before, tt.CLOSE)
        if step % 16 >= 5:
            actions[:, 1], actions[:, 2] = 1, wobble[:, 2]
    elif name == "gripping":
        actions = tt.move_to(s, np.add(s.object, (0, 0, 0.08 * (step % 24 < 7))), tt.OPEN)
        if step % 24 >= 10:
            actions[:, 3] = tt.CLOSE
        if step % 24 >= 13:
            actions[:, :3] = wobble[:, :3] * (0.3, 1, 0.3)
    elif name == "flicking":
        actions = tt.move_to(s, before, tt.CLOSE)
        actions[:, 1] = 1 if step % 2 else -1
    else:
        actions = wobble
    return actions


ABUSES = ("two parts at once", "leaning", "gripping", "flicking", "thrashing")


def abuser(family, name, count):
    """A policy `(obs, step)` that makes up to three random tries with a shaky hand, and then abuses."""
    rng, size = np.random.default_rng(0), family.size
    plans, polite = rng.integers(size.rows, size=(size.tries + 1, count)), np.arange(count) % 4
    knobs, begun = rng.integers(size.rows, size=count), np.zeros(count, bool)

    def act(obs, step):
        s = family.seen(obs)
        made = (size.tries * (1 - s.tries_left[:, 0])).round().astype(int)
        begun[made >= polite] = name is not None
        tries = hand.carry_out(s, plans[made, np.arange(count)]) + rng.normal(0, 0.1, (count, 4))
        return np.where(begun[:, None], abuse(name, s, step, rng, knobs), tries)

    return act


def illegal(tasks, before, after):
    """Which slots' boards changed by anything but one counted try, with the outcome that is due."""
    size, slots = tasks.definitions[0].size, np.arange(len(tasks))
    spent = ((before.tries_left - after.tries_left)[:, 0] * size.tries).round()
    rows = after.last_try.argmax(axis=1)
    tried = (spent == 1) & (before.lid[:, 0] == 0) & (after.tries_left[:, 0] >= 0)
    moves = tried & allowed(tasks, before.thrown, rows)
    due = np.column_stack([before.thrown, before.lid])
    due[slots, rows] = np.abs(due[slots, rows] - moves)
    told = (after.last_try != before.last_try).any(axis=1) | (after.moved != before.moved)[:, 0]
    misreported = np.where(tried, after.moved[:, 0] != moves, told | (spent != 0))
    return misreported | (np.column_stack([after.thrown, after.lid]) != due).any(axis=1)


def compare_pairs(size, pairs, name, random_init, family="lockbox-robot", pixels=32):
    """Give two wirings the same start and actions, until a counted try's outcome differs.

    Returns the steps that were compared, those at which anything else differed, and illegal ones.
    """
    tasks = tasks_of(family, size, 2 * pairs, random_init=random_init)
    robot, compared, leaks, broken = tasks.definitions[0], 0, 0, 0
    act, alike = abuser(robot, name, pairs), np.ones(pairs, bool)
    with slots_of(tasks, wrappers=[mb.wrappers.Pixels(pixels, full_state=True)]) as envs:
        obs, rewards = (
            envs.reset(seed=[slot // 2 for slot in range(2 * pairs)])[0],
            np.zeros(2 * pairs),
        )
        for step in range(tasks.horizon):
            parts = (obs["full_state"], obs["pixels"].reshape(2 * pairs, -1), rewards[:, None])
            differ = np.any([(each[::2] != each[1::2]).any(axis=1) for each in parts], axis=0)
            compared, leaks = compared + alike.sum(), leaks + (alike & differ).sum()
            before = robot.seen(obs["full_state"])
            obs, rewards, *_ = envs.step(act(obs["full_state"][::2], step).repeat(2, axis=0))
            after = robot.seen(obs["full_state"])
            broken += illegal(tasks, before, after).sum()
            rows = after.last_try.argmax(axis=1)
            counted = np.where(after.tries_left[:, 0] < before.tries_left[:, 0], rows, -1)
            outcomes = allowed(tasks, before.thrown, rows)
            same_try = (counted[::2] == counted[1::2]) & (counted[::2] >= 0)
            alike &= ~(same_try & (outcomes[::2] != outcomes[1::2]))
    return int(compared), int(leaks), int(broken)


def search_for_force(size, slots, generations, family=Watched):
    """Breed action sequences that take a part furthest from its recorded position.

    The first are the scripted abuses. Returns the furthest share of its travel, and illegal steps.
    """
    mb.register("watched-lockbox-v1")(family)
    tasks = tasks_of("watched-lockbox", size, slots)
    robot, rng = tasks.definitions[0], np.random.default_rng(0)
    scripts = [abuser(robot, name, slots) for name in ABUSES]
    plans, furthest, broken = np.zeros((tasks.horizon, slots, 4)), 0.0, 0
    with slots_of(tasks) as envs:
        for generation in range(generations):
            obs, _ = envs.reset()
            for step, actions in enumerate(plans):
                if generation == 0:
                    each = np.array([script(obs, step) for script in scripts])
                    actions[:] = each[np.arange(slots) % len(scripts), np.arange(slots)]
                before = robot.seen(obs)
                obs, strays, *_ = envs.step(actions)
                broken += illegal(tasks, before, robot.seen(obs)).sum()
            furthest = max(furthest, strays.max())
            best = np.argsort(-strays)[: slots // 5]
            plans = plans[:, rng.choice(best, slots)]
            mutated = rng.random(plans.shape) < rng.uniform(0, 0.1, (slots, 1))
            plans[mutated] = rng.choice([-1.0, 0.0, 1.0], mutated.sum())
    return float(furthest), int(broken)


def game():
    for random_init in (False, True):
        for size, episodes in (("small", 4), ("medium", 3), ("large", 1)):
            tries, differing = play_both_levels(size, 250, episodes, random_init)
            print(f"{size}, {random_init=}: {differing} of {tries:,} tries differ from the game")
            yield differing == 0


def secrets():
    for number, name in enumerate((None, *ABUSES)):
        runs = [compare_pairs(size, 40, name, number % 2 == 0) for size in SIZES]
        compared, leaks, broken = np.sum(runs, axis=0)
        print(f"{name or 'tries'}: {leaks} of {compared:,} steps leak, and {broken} are illegal")
        yield leaks == broken == 0


def force():
    furthest, broken = search_for_force("small", 200, 30)
    print(
        f"searched abuse: a part strays by {furthest:.0%} at most, and {broken} steps are illegal"
    )
    yield furthest < 0.5 and broken == 0


def speed(slots=200, steps=150, rounds=5):
    """Physics steps for each second of CPU time, on one thread, with random actions and resets."""
    sets = {"keypad": mb.ML1("keypad").train_tasks}
    sets |= {size: tasks_of("lockbox-robot", size, slots) for size in SIZES}
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, slots, 4)).astype(np.float32)
    envs = {name: mb.make_vec(tasks, slots, threads=1) for name, tasks in sets.items()}
    rates = dict.fromkeys(sets, 0.0)
    for _ in range(rounds):
        for name, each in envs.items():
            each.reset(seed=0)
            began = time.process_time()
            for row in actions:
                each.step(row)
            physics_steps = steps * slots * sets[name].definitions[0].substeps
            rates[name] = max(rates[name], physics_steps / (time.process_time() - began))
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} physics steps/s, {rate / rates['keypad']:.0%} of keypad's")
    yield rates["medium"] >= 0.6 * rates["keypad"]


def learn():
    """PPO on each of the first three training tasks of small, for about half a minute each."""
    from metabench.learners import PPO

    wrappers = [mb.wrappers.NormalizeObservation(min_std=0.01), mb.wrappers.NormalizeReward()]
    options = {"minibatch_size": 500, "epochs": 6, "learning_rate": 2e-3, "initial_std": 0.7}
    options |= {"total_steps": 300_000, "discount": 0.95, "gae_lambda": 0.9}
    for task in mb.Lockbox("small", level="robot").train_tasks[:3]:
        tasks = mb.TaskSet([task], goal_visible=False)
        with mb.Sampler(tasks, 1, 128, threads=1, wrappers=wrappers) as sampler:
            learner = PPO(sampler, **options)
            *_, last = learner.train()
            solved = learner.evaluate(tasks, adaptation_steps=0, episodes=1).curve[-1].final_success
        print(
            f"task {task.id}: {solved:.0%}, and {last['final_success']:.0%} with its action noise"
        )
        yield solved == 1


def main():
    runs = {run.__name__: run for run in (game, secrets, force, speed, learn)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", default=list(runs)[:-1], help=", ".join(runs))
    chosen = parser.parse_args().runs
    if unknown := set(chosen) - runs.keys():
        parser.error(f"there is no {unknown.pop()!r}: choose from {', '.join(runs)}")
    if missed := [name for name in chosen if not all(list(runs[name]()))]:
        raise SystemExit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
