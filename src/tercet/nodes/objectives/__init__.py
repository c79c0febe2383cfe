"""What is learned: each kind of target's labels, losses, measures and predictions.

Besides what its name says, each objective has:

    judged        the losses by which networks are compared
    as_inputs     labels as a network may read them, centred on those of the training nodes
    from_shares   the output for a weighted mean of such inputs
    prior         the output that knows only the training labels
    deciding_by   the same objective, turning outputs into predictions as suits these validation nodes
    statistics    measures under each row of weights on the nodes, which gives their intervals too
"""

from tercet.nodes.objectives.classification import Classification
from tercet.nodes.objectives.multilabel import MultiLabel
from tercet.nodes.objectives.regression import Regression

__all__ = ["Classification", "MultiLabel", "Objective", "Regression"]

Objective = Classification | MultiLabel | Regression
