"""Scoring models. Each turns (head, relation) into a query vector, which is dotted with the tail's row."""

import numpy as np
import torch
from torch import Tensor, nn

from tercet.devices import product
from tercet.links.ranking import require_finite


class Model(nn.Module):
    """Two tables of rows, and a formula that is linear in the head, in the relation and in the tail.

    `relations` counts reciprocals too. The tables start unset.
    """

    # Whether the scores of two models add up when their rows are joined end to end.
    joinable = True

    def __init__(self, entities: int, relations: int, dim: int, layer_norm: bool = False) -> None:
        super().__init__()
        width = self.relation_width(dim)
        self.entities = nn.Parameter(torch.empty(entities, dim), requires_grad=False)
        self.relations = nn.Parameter(torch.empty(relations, width), requires_grad=False)
        self.head_norm = nn.LayerNorm(dim) if layer_norm else nn.Identity()
        self.relation_norm = nn.LayerNorm(width) if layer_norm else nn.Identity()

    @staticmethod
    def relation_width(dim: int) -> int:
        return dim

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """(batch, dim), (batch, width) -> (batch, dim), to be dotted with each entity's row."""
        raise NotImplementedError

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        """(batch, dim), (batch, dim) -> (batch, width), to be dotted with each relation's row.

        As the score is linear in the relation, this is its gradient. A model may spell it out for speed.
        """
        relation = head.new_zeros(len(head), self.relations.shape[1], requires_grad=True)
        return torch.autograd.grad((self.query(head, relation) * tail).sum(), relation, create_graph=True)[0]

    def reciprocal(self, relation: Tensor) -> Tensor:
        """The rows that give a fact's score to the fact turned round, as far as the model has such rows."""
        return relation

    def forward(self, head: Tensor, relation: Tensor) -> Tensor:
        return self.query(self.head_norm(head), self.relation_norm(relation))

    @torch.no_grad()
    def scores(self, heads: np.ndarray, relations: np.ndarray) -> Tensor:
        """(questions, entities), from ids."""
        return require_finite(product(self(self.entities[heads], self.relations[relations]), self.entities.T))


class DistMult(Model):
    """score(h, r, t) = Σₖ hₖ rₖ tₖ, from Yang et al. 2015."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head * relation

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return head * tail


class ComplEx(Model):
    """score(h, r, t) = Re Σₖ hₖ rₖ conj(tₖ), from Trouillon et al. 2016. Rows hold (real, imaginary) pairs."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return _reals(_complex(head) * _complex(relation))

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return _reals(_complex(head).conj() * _complex(tail))

    def reciprocal(self, relation: Tensor) -> Tensor:
        return _reals(_complex(relation).conj_physical())


class QMult(Model):
    """score(h, r, t) = Σₖ (hₖ ⊗ rₖ) · tₖ with Hamilton's product, from Demir et al. 2021. Rows hold (1, i, j, k)."""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        # A quaternion is a + b·j for complex a and b, and j·z = conj(z)·j.
        a, b = _complex(head).unflatten(-1, (-1, 2)).unbind(-1)
        c, d = _complex(relation).unflatten(-1, (-1, 2)).unbind(-1)
        return _reals(torch.stack([a * c - b * d.conj(), a * d + b * c.conj()], -1).flatten(-2))

    def reciprocal(self, relation: Tensor) -> Tensor:
        return (relation.unflatten(-1, (-1, 4)) * relation.new_tensor([1, -1, -1, -1])).flatten(-2)


class RESCAL(Model):
    """score(h, r, t) = hᵀ R t with a dim × dim matrix for each relation, from Nickel et al. 2011."""

    joinable = False

    @staticmethod
    def relation_width(dim: int) -> int:
        return dim * dim

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return (head.unsqueeze(-1) * relation.unflatten(-1, (head.shape[-1], -1))).sum(-2)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return (head.unsqueeze(-1) * tail.unsqueeze(-2)).flatten(-2)

    def reciprocal(self, relation: Tensor) -> Tensor:
        return relation.unflatten(-1, (self.entities.shape[1], -1)).mT.flatten(-2)


class TuckER(Model):
    """score(h, r, t) = Σᵢⱼₖ Wᵢⱼₖ hᵢ rⱼ tₖ with one shared core W, from Balažević et al. 2019."""

    joinable = False

    def __init__(self, entities: int, relations: int, dim: int, layer_norm: bool = False) -> None:
        super().__init__(entities, relations, dim, layer_norm)
        self.core = nn.Parameter(torch.empty(dim, self.relation_width(dim), dim))

    @staticmethod
    def relation_width(dim: int) -> int:
        return min(dim, 32)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return (relation.unsqueeze(-1) * torch.tensordot(head, self.core, 1)).sum(-2)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return (tail.unsqueeze(-2) * torch.tensordot(head, self.core, 1)).sum(-1)


MODELS: dict[str, type[Model]] = {kind.__name__.lower(): kind for kind in (DistMult, ComplEx, QMult, RESCAL, TuckER)}


def with_weights(name: str, weights: dict[str, Tensor]) -> Model:
    """A model for scoring, around the given tensors and not copies of them."""
    entities, relations = weights["entities"], weights["relations"]
    model = MODELS[name](len(entities), len(relations), entities.shape[1], layer_norm="head_norm.weight" in weights)
    model.load_state_dict(weights, assign=True)
    return model.requires_grad_(False)


def _complex(rows: Tensor) -> Tensor:
    return torch.view_as_complex(rows.unflatten(-1, (-1, 2)))


def _reals(rows: Tensor) -> Tensor:
    return torch.view_as_real(rows).flatten(-2)
