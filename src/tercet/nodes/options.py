"""What a user may set for a node task. Light enough to import for `--help`."""

from dataclasses import dataclass
from typing import Literal

from tercet.options import Options, bounded

Layers = Literal["own", "convolution", "separate", "residual"]
Reads = Literal["features", "ids", "structure"]


@dataclass(frozen=True, kw_only=True)
class NodeOptions(Options):
    """A setting left unset is chosen on validation nodes or taken from the recipe."""

    recipe: Literal["default", "paper"] = "default"
    """default: searches networks and blends the best; paper: the two-layer GCN of Izadi et al. 2020"""
    paper_split: Literal[1, 2, 3] = 1
    """1: the split as given; 2: train on all but its validation and test nodes; 3: on all but the last 1,000"""
    log_target: bool = False
    """regression on log(1 + target), for counts and prices; errors are then measured on that scale"""
    reads: Reads | None = None
    """a network's input: the nodes' features, their ids, or only their place in the graph's structure"""
    neighbour_labels: Literal["shown", "hidden"] | None = None
    """whether a residual network also reads the training labels of other nodes"""
    text_model: str | None = None
    """a sentence encoder for the text columns, from a model hub or a folder"""
    layers: Layers | None = None
    """two layers that see a node's own input, its blend with the neighbours', or both apart; or a deep network"""
    depth: int | None = bounded(None, at_least=0, at_most=1000)
    """steps over which the outputs are propagated along the edges; of a residual network, its layers"""
    hidden: int | None = bounded(None, at_least=1)
    """width of the hidden layer"""
    epochs: int | None = bounded(None, at_least=1)
    """the most full-graph steps for each network"""
    optimizer: Literal["adam", "sgd"] = "adam"
    """what takes the step; SGD has momentum 0.9"""
    learning_rate: float | None = bounded(None, above=0)
    """the optimizer's rate"""
    weight_decay: float | None = bounded(None, at_least=0)
    """L2 penalty on the first layer"""
    dropout: float | None = bounded(None, at_least=0, at_most=0.99)
    """share of hidden units dropped in training"""
    preconditioner: Literal["kfac", "none"] | None = None
    """whether the step follows the natural gradient"""
    damping: float | None = bounded(None, above=0)
    """K-FAC's ε; setting it turns K-FAC on"""
    gamma: float | None = bounded(None, at_least=0)
    """unlabelled nodes weigh (epoch / epochs)^gamma in K-FAC's factors and in self-training"""
    self_training: float | None = bounded(None, at_least=0)
    """final weight of the loss of unlabelled nodes on their own predictions; 0 for none"""
    averaging: Literal["ensemble", "last"] | None = None
    """deliver the parameter ensemble or the last iterate"""
    seed: int = bounded(0, at_least=0, below=2**63)
    """seeds the split, the initial weights and the dropout"""
    device: str | None = None
    """such as cpu or cuda:0; unset, a CUDA card if there is one"""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers == "residual" or self.neighbour_labels == "shown":
            self.refuse("recipe", "optimizer", "damping", "gamma", because="it is for the two-layer networks")
            if self.layers not in (None, "residual"):
                self.refuse("neighbour_labels", because="only residual networks read labels")
        if self.preconditioner == "none":
            self.refuse("damping", because="it belongs to K-FAC, and the preconditioner is none")
            never_self_trains = self.self_training == 0 or (self.recipe == "paper" and self.self_training is None)
            if never_self_trains:
                self.refuse("gamma", because="it serves K-FAC and self-training, and both are off")
