"""Less work in a training, for tests whose subject is not how well it fits. Every stage still runs."""

from contextlib import contextmanager

import pytest


@contextmanager
def shortened_calibration():
    """The probabilities are fitted in few steps on few examples. Scores stay as they are, but `predict` may reorder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tercet.links.scoring.calibration_descent._STEPS", 8)
        patch.setattr("tercet.links.scoring.calibration_descent._AVERAGED_STEPS", 4)
        patch.setattr("tercet.links.scoring.calibration_fitting._FEWEST_QUESTIONS", 0)
        patch.setattr("tercet.links.scoring.calibration_fitting._MOST_EXAMPLES", 300)
        patch.setattr("tercet.links.scoring.calibration_fitting._MOST_COMPARED", 60)
        yield


@contextmanager
def shortened_fits():
    """The blend takes few steps too."""
    with shortened_calibration(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tercet.links.scoring.blend_fitting._steps", lambda _: 12)
        yield
