"""How much work each recipe spends. Budgets count operations, never seconds, so that a seed fixes the result."""

from tercet.graph.split import TrainingSplit
from tercet.links.evidence.mining import MiningBudget
from tercet.links.options import TrainOptions
from tercet.links.scoring.blend_fitting import FittingBudget
from tercet.links.scoring.calibration import MOST_EXAMPLES

_SCORES = 300_000_000  # that the default may work out for fitting the blend, and half as many again for calibration


def path_budgets(options: TrainOptions, split: TrainingSplit) -> tuple[MiningBudget, FittingBudget, int]:
    """For mining, for fitting the blend, and the number of facts to calibrate on."""
    facts, entities = len(split.graph.triples), len(split.graph.entities)
    best = options.recipe == "best"
    effort = options.effort * (20 if best else 1)
    size = min(facts, 300_000)
    # Chains can be longer where few facts branch off each step.
    steps = 3 + (facts < 5 * entities) * (2 if best else 1)
    mining = MiningBudget(
        steps=steps,
        walks=round(effort * min(8 * size, 400_000)),
        rules=round(100 * effort**0.6) + 1,
        counted_paths=round(effort * min(200 * size, 15_000_000)),
        question_paths=round(min(200 * effort, 20_000)) + 1,
    )
    affordable = max(500, round(effort * _SCORES / (2 * entities)))
    held = min(len(split.valid), affordable, 20_000 if best else 6_000)
    fitting = FittingBudget(facts=held, rivals=64 if best else 40, steps=(60 + held // 25) * (3 if best else 1))
    return mining, fitting, min(max(250, affordable // 4), MOST_EXAMPLES // (1 if best else 2))
