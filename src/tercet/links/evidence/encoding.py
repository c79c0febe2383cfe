"""Entities' texts as a sentence encoder's vectors."""

import numpy as np

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.links.evidence.source import MOST_DENSE_ENTITIES, MOST_DENSE_FACTS, fits_dense
from tercet.text.encoder import encode_texts, load_encoder
from tercet.text.words import Texts


def require_encoder(name: str, graph: Graph) -> None:
    """Refuse before the training what would fail after it."""
    if not fits_dense(graph):
        raise InputError(
            f"a text model serves graphs of up to {MOST_DENSE_ENTITIES:,} entities and {MOST_DENSE_FACTS:,} facts"
        )
    if not any(Texts.of(graph).joined()):
        raise InputError(
            "text_model does not apply here: the names are numbers or codes, and no label or attribute is text"
        )
    load_encoder(name, "cpu")


def encode(name: str, graph: Graph, device: str | None, first: int = 0, width: int = 0) -> np.ndarray:
    return encode_texts(name, Texts.of(graph, first).joined(), device, width)
