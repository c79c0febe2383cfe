"""NaturalGradient with its defaults against Adam and Muon, each at the best of five rates.

python benchmarks/optimizer_race.py scores --data DATA  # the slow part, which needs no idle machine
python benchmarks/optimizer_race.py times --data DATA   # repeats each way to the goal against the clock

Seed 0 tries each of a rival's rates, and the best two go on to all seeds. The goal is the better rival's best
validation score, averaged over seeds, less half a point. It is reached at the first epoch at which the best score so
far, averaged over seeds, is that high. The clocks stop for validation. `scores` can be stopped and repeated,
and `times` takes the epochs to the goal from the last scores saved in results/.
"""

import json
import statistics
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from harness import RESULTS, save_result
from journal import Journal, print_row
from optimizer_tasks import OTHERS, RACE
from torch import Tensor, nn
from torch.optim import _muon

import tercet
from tercet.devices import has_fast_bfloat16

SEEDS = (0, 1, 2)
MARGIN = 0.5


def orthogonalised(update: Tensor, coefficients: tuple[float, float, float], steps: int, eps: float) -> Tensor:
    """Muon's Newton–Schulz iteration in float32. PyTorch's is in bfloat16, which many CPUs emulate, very slowly."""
    is_tall, (a, b, c) = len(update) > update.shape[1], coefficients
    x = (update.T if is_tall else update) / update.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x.T if is_tall else x


class Muon:
    """PyTorch's Muon on each matrix and flattened kernel, and Adam at the same rate on the rest."""

    def __init__(self, module: nn.Module, lr: float) -> None:
        self._module = module
        self._weights = [each for each in module.parameters() if each.dim() > 1 and len(each) > 1]
        self._matrices = [self._flattened(each.detach()) for each in self._weights]
        others = [each for each in module.parameters() if each.dim() == 1 or len(each) == 1]
        self._muon = torch.optim.Muon(self._matrices, lr, adjust_lr_fn="match_rms_adamw")
        self._adam = torch.optim.Adam(others, lr, fused=True)

    @staticmethod
    def _flattened(weight: Tensor) -> Tensor:
        """A view, so that a step on it moves the weight. Kernels are stored with their channels last."""
        return weight.movedim(1, -1).view(len(weight), -1)

    def zero_grad(self) -> None:
        self._module.zero_grad()

    def step(self) -> None:
        for matrix, weight in zip(self._matrices, self._weights, strict=True):
            matrix.grad = self._flattened(weight.grad)
        self._muon.step()
        self._adam.step()


RIVALS = {"Adam": lambda module, lr: torch.optim.Adam(module.parameters(), lr, fused=True), "Muon": Muon}


def maker(name: str, rate: float | None):
    return tercet.NaturalGradient if rate is None else lambda module: RIVALS[name](module, rate)


def clocks(device: torch.device) -> np.ndarray:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return np.array([time.perf_counter(), time.process_time()])


def train(task, make_optimizer, seed: int, epochs: int, scored: bool = True) -> list[list[float]]:
    """For each epoch, the validation and test scores, then its seconds of wall and of processor time."""
    torch.manual_seed(seed)
    module = task.network().to(task.x.device)
    optimizer, rows = make_optimizer(module), []
    for _ in range(epochs):
        module.train()
        start = clocks(task.x.device)
        for loss in task.losses(module):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        seconds = clocks(task.x.device) - start
        with torch.no_grad():
            rows.append([*(task.scores(module.eval()) if scored else (np.nan, np.nan)), *seconds.tolist()])
    return rows


@dataclass
class Entrant:
    name: str
    rate: float | None
    runs: np.ndarray  # (seeds, epochs, the columns of `train`)

    @property
    def best_so_far(self) -> np.ndarray:
        return np.maximum.accumulate(self.runs[:, :, 0], axis=1).mean(0)

    @property
    def validation(self) -> float:
        return self.best_so_far[-1]

    @property
    def test(self) -> float:
        """At each seed's best validation score."""
        return statistics.mean(run[run[:, 0].argmax(), 1] for run in self.runs)

    def epochs_to(self, goal: float) -> int | None:
        return int((self.best_so_far >= goal).argmax()) + 1 if self.validation >= goal else None


def entrants(task_name: str, task, journal: Journal) -> list[Entrant]:
    """NaturalGradient, then each rival at its best two rates."""

    def entrant(name: str, rate: float | None, seeds=SEEDS) -> Entrant:
        question = {"task": task_name, "optimizer": name, "rate": rate, "device": task.x.device.type}
        runs = [
            journal.result(
                question | {"seed": seed}, lambda seed=seed: train(task, maker(name, rate), seed, task.epochs)
            )
            for seed in seeds
        ]
        return Entrant(name, rate, np.array(runs))

    found = [entrant("NaturalGradient", None)]
    for name in RIVALS:
        ranked = sorted(task.rates, key=lambda rate, name=name: entrant(name, rate, SEEDS[:1]).validation)
        found += [entrant(name, rate) for rate in ranked[-2:]]
    return found


@dataclass(frozen=True)
class Standing:
    """What the scores say of an entrant, which is all that the timing needs."""

    name: str
    rate: float | None
    validation: float
    test: float
    epochs: int | None  # to the goal

    def __str__(self) -> str:
        return self.name if self.rate is None else f"{self.name} {self.rate}"


def standings(found: list[Entrant]) -> list[Standing]:
    goal = max(each.validation for each in found[1:]) - MARGIN
    return [Standing(each.name, each.rate, each.validation, each.test, each.epochs_to(goal)) for each in found]


def saved_standings(device: str) -> dict[str, list[dict]]:
    """By task."""
    path = RESULTS / f"optimizer_scores-{device}.json"
    return json.loads(path.read_text())["tasks"] if path.exists() else {}


def seconds(task, epochs: dict[Standing, int]) -> dict[Standing, np.ndarray]:
    """(epochs, 2) for each: the wall and processor time so far, as a mean over seeds. The entrants take turns."""
    for each in epochs:  # the first calls load code and choose kernels
        train(task, maker(each.name, each.rate), 0, 1, scored=False)
    runs = {each: [] for each in epochs}
    for seed in SEEDS:
        for each, count in epochs.items():
            runs[each].append(train(task, maker(each.name, each.rate), seed, count, scored=False))
    return {each: np.mean(rows, 0)[:, 2:].cumsum(0) for each, rows in runs.items()}


def race(task, ours: Standing, rivals: list[Standing]) -> dict:
    """Against the better rival, and against whichever rival and rate gets to the goal in the fewest epochs."""
    better = max(rivals, key=lambda each: each.validation)
    quickest = min([better, *rivals], key=lambda each: each.epochs or np.inf)
    adam = max((each for each in rivals if each.name == "Adam"), key=lambda each: each.validation)
    priced = task.epochs // 5  # the epochs over which a step's cost is taken
    epochs = {each: each.epochs or 0 for each in (ours, better, quickest)}
    timed = seconds(task, epochs | {each: max(priced, epochs.get(each, 0)) for each in (ours, adam)})

    def to_goal(each: Standing) -> list[float]:
        return timed[each][each.epochs - 1].tolist() if each.epochs else [np.inf, np.inf]

    return {
        "ours": to_goal(ours),
        "better": to_goal(better),
        "quickest": to_goal(quickest),
        "quickest_name": str(quickest),
        "step_cost": (timed[ours][priced - 1] / timed[adam][priced - 1]).tolist(),
    }


def main(
    command: Literal["scores", "times"],
    /,
    data: Path,
    tasks: tuple[str, ...] = tuple(RACE),
    device: str = "cpu",
    minutes: float | None = None,
) -> None:
    """DATA holds nodes/ and images/. Besides the race's five tasks, there are those of `optimizer_tasks.OTHERS`."""
    saved, results = saved_standings(device), {}
    if command == "times" and (missing := [name for name in tasks if name not in saved]):
        raise SystemExit(f"no saved scores for {', '.join(missing)}: run `scores` first")
    journal = Journal("optimizer_race", minutes)
    if not has_fast_bfloat16(torch.device(device)):
        _muon._zeropower_via_newtonschulz = orthogonalised
    for name in tasks:
        task = (RACE | OTHERS)[name](data)
        task = replace(task, **{key: each.to(device) for key, each in vars(task).items() if isinstance(each, Tensor)})
        if command == "scores":
            saved[name] = [asdict(each) for each in standings(entrants(name, task, journal))]
            save_result(f"optimizer_scores-{device}", {"tasks": saved})
        ours, *rivals = (Standing(**each) for each in saved[name])
        print(f"\n{name}, to {max(each.validation for each in rivals) - MARGIN:.2f}")
        print_row("optimizer", "best validation", "test", "epochs to the goal")
        for each in (ours, *rivals):
            print_row(each, f"{each.validation:.2f}", f"{each.test:.2f}", each.epochs or "never")
        if command == "times":
            results[name] = race(task, ours, rivals)
    if results:
        print_times(results)
        save_result("optimizer_race", {"device": device, "tasks": results})


def print_times(results: dict[str, dict]) -> None:
    def both(pair) -> str:
        return f"{pair[0]:.2f} ({pair[1]:.2f})"

    print("\nWall time, and processor time in brackets")
    print_row("task", "seconds", "better rival's", "share", "quickest rival", "share", "a step, in Adam's")
    shares = {name: np.divide(row["ours"], [row["better"], row["quickest"]]) for name, row in results.items()}
    for name, row in results.items():
        of_better, of_quickest = map(both, shares[name])
        times = both(row["ours"]), both(row["better"])
        print_row(name, *times, of_better, row["quickest_name"], of_quickest, both(row["step_cost"]))
    of_better, of_quickest = map(both, np.exp(np.log(list(shares.values())).mean(0)))
    print_row("geometric mean", "", "", of_better, "", of_quickest, "")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
