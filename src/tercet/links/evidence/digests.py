"""Sources that work out something from all of the facts, which would stall a loaded model's first question."""

import numpy as np

from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Source

Digest = dict[str, np.ndarray]


class DigestingSource(Source):
    """A run saves the digest of the facts that its delivered model knows. Others, such as a fold's, get their own."""

    def __init__(self, saved: Digest | None = None) -> None:
        self._saved = saved or {}

    def work_out(self, knowledge: Knowledge) -> Digest:
        raise NotImplementedError

    def digest(self, knowledge: Knowledge) -> Digest:
        if np.array_equal(self._saved.get("fingerprint", ()), knowledge.fingerprint):
            return self._saved
        return knowledge.derived(self.work_out) | {"fingerprint": knowledge.fingerprint}
