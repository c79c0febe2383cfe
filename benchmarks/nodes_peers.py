"""What a user would otherwise run on a node task. A split has 0 for training, 1 for validation and 2 for test nodes."""

import gzip
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyoxigraph
import scipy.sparse
import torch
from scipy.sparse.linalg import eigsh
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize
from torch import nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.nn import FastRGCNConv, GCNConv
from torch_geometric.utils import k_hop_subgraph, to_torch_csr_tensor, to_undirected


def normalised(pairs: np.ndarray, nodes: int, loops: bool) -> scipy.sparse.csr_array:
    matrix = scipy.sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (nodes, nodes))
    matrix = (matrix + matrix.T + loops * scipy.sparse.eye_array(nodes) > 0).astype(np.float32)
    scale = scipy.sparse.diags_array(matrix.sum(1) ** -0.5)
    return scale @ matrix @ scale


def propagated_tfidf(names: pd.Series, pairs: np.ndarray, y: np.ndarray, split: np.ndarray) -> float:
    """Test accuracy. Validation chooses the steps of propagation and the penalty."""
    operator, x, results = normalised(pairs, len(y), True), TfidfVectorizer(min_df=2).fit_transform(names), []
    for _ in range(3):
        x = operator @ x
        for penalty in (0.1, 0.01):
            model = LogisticRegression(alpha=penalty, max_iter=200).fit(normalize(x[split == 0]), y[split == 0])
            results.append([model.score(normalize(x[split == part]), y[split == part]) for part in (1, 2)])
    return max(results, key=lambda scores: scores[0])[1]


def spectral_logistic(pairs: np.ndarray, y: np.ndarray, split: np.ndarray) -> np.ndarray:
    """The test nodes' labels. Validation chooses the number of vectors, the penalty and a threshold, by mean F1."""
    vectors = eigsh(normalised(pairs, len(y), False), 256, which="LA", tol=1e-3, rng=0)[1]
    results = []
    for count, penalty in product((128, 256), (1.0, 0.1)):
        x = normalize(vectors[:, -count:])
        model = OneVsRestClassifier(LogisticRegression(alpha=penalty)).fit(x[split == 0], y[split == 0])
        chances = model.predict_proba(x)
        for claims in (chances >= threshold for threshold in np.arange(0.08, 0.4, 0.02)):
            score = sum(f1_score(y[split == 1], claims[split == 1], average=mean) for mean in ("micro", "macro"))
            results.append((score, claims[split == 2]))
    return max(results, key=lambda result: result[0])[1]


def rgcn(path: Path, ids: pd.Series, y: np.ndarray, split: np.ndarray) -> float:
    """Test accuracy at the best validation loss of 50 epochs, as in PyG's example. Literals are nodes."""
    with gzip.open(path) as file:
        quads = pyoxigraph.parse(file, pyoxigraph.RdfFormat.N_TRIPLES)
        heads, relations, tails = np.array([[str(term) for term in quad.triple] for quad in quads], dtype=object).T
    ends, names = pd.factorize(np.concatenate([heads, tails]))
    kinds = 2 * torch.tensor(pd.factorize(relations)[0])
    edges, kinds = torch.tensor(ends).view(2, -1), torch.cat([kinds, kinds + 1])
    rows = torch.tensor(pd.Index(names).get_indexer("<" + ids + ">"))
    kept, edges, rows, mask = k_hop_subgraph(rows, 2, torch.cat([edges, edges.flip(0)], 1), relabel_nodes=True)
    torch.manual_seed(0)
    count, kinds, y = int(kinds.max()) + 1, kinds[mask], torch.tensor(y)
    first, second = FastRGCNConv(len(kept), 16, count, num_bases=30), FastRGCNConv(16, 2, count, num_bases=30)
    optimizer, results = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.01, weight_decay=5e-4), []
    for _ in range(51):
        logits = second(first(None, edges, kinds).relu(), edges, kinds)[rows]
        hits = logits[split == 2].argmax(1) == y[split == 2]
        results.append((cross_entropy(logits[split == 1], y[split == 1]).item(), hits.double().mean().item()))
        optimizer.zero_grad()
        cross_entropy(logits[split == 0], y[split == 0]).backward()
        optimizer.step()
    return min(results)[1]


class ResidualGCN(nn.Module):
    def __init__(self, inputs: int, width: int = 64, depth: int = 12) -> None:
        super().__init__()
        sizes = [inputs, *[width] * (depth - 1)]
        self.convolutions = nn.ModuleList(GCNConv(size, width, cached=True) for size in sizes)
        self.skips = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.norms, self.last = nn.ModuleList(nn.BatchNorm1d(width) for _ in sizes), nn.Linear(width, 2)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        for convolution, skip, norm in zip(self.convolutions, self.skips, self.norms, strict=True):
            x = dropout(norm(convolution(x, edges) + skip(x)).relu(), 0.2, self.training)
        return self.last(x)


def residual_gcn(graph: dict, rate: float, seconds: float) -> tuple[float, float]:
    """The best validation AUC within that time, measured every tenth epoch, and the test AUC there."""
    torch.manual_seed(0)
    x, y = torch.tensor(graph["x"]), torch.tensor(graph["y"]).long()
    edges = to_torch_csr_tensor(to_undirected(torch.tensor(graph["edge_index"]).long()))
    network, results, start = ResidualGCN(x.shape[1]), [], time.perf_counter()
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    while time.perf_counter() - start < seconds:
        for _ in range(10):
            optimizer.zero_grad()
            cross_entropy(network.train()(x, edges)[graph["train_mask"]], y[graph["train_mask"]]).backward()
            optimizer.step()
        with torch.no_grad():
            scores = network.eval()(x, edges).diff()[:, 0]
        results.append(tuple(roc_auc_score(y[graph[mask]], scores[graph[mask]]) for mask in ("val_mask", "test_mask")))
    return max(results)
