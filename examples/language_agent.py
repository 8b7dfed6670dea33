"""Score any function from a prompt to a reply on the lockbox.

python examples/language_agent.py                        # a scripted stand-in for a model
python examples/language_agent.py --reply mine:reply     # the function `reply` of ./mine.py
"""

import argparse
import pkgutil
import re
import sys
import threading

import metabench as mb


class StandIn:
    """Takes the place of a model's client. Like a real one, it holds a lock, so it cannot be copied."""

    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0

    def __call__(self, prompt):
        with self.lock:
            self.calls += 1
        return f"Let me see what I have not tried here.\n{choose(prompt)}"


def choose(prompt):
    """Repeat the way that opened the lid. Until then, move what has moved least in this position."""
    *parts, lid = re.search(r"one of these words: (.*?)\.", prompt)[1].split(", ")
    positions = re.findall(r"Thrown: (.*?)\. (\d+) tr", prompt)
    tries = re.findall(r"^The (\w+) .*?(moves|locked|opens)", prompt, re.M)
    earlier = [(thrown, *made) for (thrown, _), made in zip(positions, tries, strict=False)]
    thrown, left = positions[-1]
    here = [(word, outcome) for place, word, outcome in earlier if place == thrown]

    outcomes = [outcome for _, outcome in tries]
    if "opens" in outcomes:
        moves = [each for each in earlier[: outcomes.index("opens") + 1] if each[2] != "locked"]
        return next(word for place, word, _ in reversed(moves) if place == thrown)
    words = [part for part in parts if part not in thrown and (part, "locked") not in here]
    if left == "1" or not words:
        return lid
    return min(words, key=lambda word: here.count((word, "moves")))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reply", metavar="MODULE:FUNCTION", help="by default, the stand-in")
    parser.add_argument("--size", choices=["small", "medium", "large"], default="small")
    parser.add_argument("--tasks", type=int, default=100, help="how many test tasks to play")
    parser.add_argument("--concurrency", type=int, default=8, help="calls at once")
    options = parser.parse_args()

    sys.path.insert(0, "")
    reply = pkgutil.resolve_name(options.reply) if options.reply else StandIn()
    tasks = mb.Lockbox(options.size).test_tasks[: options.tasks]
    trial = {"small": 5, "medium": 8, "large": 16}[options.size]

    agent = mb.lockbox.TextAgent(reply, tasks, trial, concurrency=options.concurrency)
    result = mb.evaluate(agent, tasks, trial=trial, progress=True)

    print("episode  solved  naive explorer  explorer")
    rows = zip(result.curve, result.naive_explorer, result.explorer, strict=True)
    for episode, (scores, naive, explorer) in enumerate(rows, 1):
        print(f"{episode:>7}{scores.final_success:>8.0%}{naive:>16.0%}{explorer:>10.0%}")
    print(
        f"{result.solved_episodes:.2f} of {trial} episodes solved. The floor is {result.floor:.0%}."
    )
    return result


if __name__ == "__main__":
    main()
