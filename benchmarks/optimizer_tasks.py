"""The tasks of the optimizer race: stock modules of PyTorch and PyG, each with its data and its score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from ensemble_images import read_images
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GAT, GCN, GIN, GraphSAGE, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

BATCH = 128


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return 100 * (logits.argmax(1) == labels).double().mean().item()


def auc(logits: Tensor, labels: Tensor) -> float:
    return 100 * roc_auc_score(labels.cpu(), (logits[:, 1] - logits[:, 0]).nan_to_num().cpu())


@dataclass
class NodeTask:
    """An epoch is one step on the whole graph."""

    network: Callable[[], nn.Module]
    x: Tensor
    edges: Tensor
    y: Tensor
    split: Tensor  # 0 for training, 1 for validation, 2 for test, 3 for none
    score: Callable[[Tensor, Tensor], float] = accuracy
    epochs: int = 200
    rates: tuple[float, ...] = (0.003, 0.01, 0.03, 0.1, 0.3)  # for the rivals

    def losses(self, module: nn.Module) -> Iterator[Tensor]:
        train = self.split == 0
        yield cross_entropy(module(self.x, self.edges)[train], self.y[train])

    def scores(self, module: nn.Module) -> list[float]:
        """On the validation and the test nodes."""
        logits = module(self.x, self.edges)
        return [self.score(logits[self.split == part], self.y[self.split == part]) for part in (1, 2)]


@dataclass
class ImageTask:
    network: Callable[[], nn.Module]
    x: Tensor
    y: Tensor
    split: Tensor
    epochs: int = 20
    rates: tuple[float, ...] = (0.0003, 0.001, 0.003, 0.01, 0.03)

    def losses(self, module: nn.Module) -> Iterator[Tensor]:
        train = (self.split == 0).nonzero()[:, 0]
        for batch in train[torch.randperm(len(train))].split(BATCH):
            yield cross_entropy(module(self.x[batch]), self.y[batch])

    def scores(self, module: nn.Module) -> list[float]:
        """On the validation and the test images."""
        parts = [(self.split == part).nonzero()[:, 0] for part in (1, 2)]
        return [accuracy(torch.cat([module(self.x[b]) for b in rows.split(BATCH)]), self.y[rows]) for rows in parts]


class ResidualNetwork(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth + 1))
        self.convolutions = nn.ModuleList(SAGEConv(width, width) for _ in range(depth))

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = self.first(x)
        for norm, convolution in zip(self.norms, self.convolutions, strict=False):
            x = x + convolution(norm(x), edges).relu()
        return self.last(self.norms[-1](x))


def _published(path: Path) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, edges, labels and split. Every node outside the validation and test sets trains."""
    arrays = np.load(path)
    if "x" in arrays:
        x = arrays["x"]
    else:
        x = scipy.sparse.csr_array((arrays["x_data"], arrays["x_indices"], arrays["x_indptr"]), arrays["x_shape"])
        x = x.toarray()
        x /= x.sum(1, keepdims=True).clip(min=1e-12)
    split = torch.tensor(arrays["val_mask"] + 2 * arrays["test_mask"])
    return torch.tensor(x), torch.tensor(arrays["edge_index"]).long(), torch.tensor(arrays["y"]), split


def _drawn_split(count: int) -> Tensor:
    """A half, a quarter and a quarter."""
    return (torch.randperm(count, generator=torch.Generator().manual_seed(0)) % 4 - 1).clamp_min(0)


def _edge_list(path: Path) -> Tensor:
    return to_undirected(torch.tensor(pd.read_csv(path).to_numpy().T))


def cora(data: Path) -> NodeTask:
    return NodeTask(lambda: GCN(1433, 64, 2, 7, dropout=0.5, cached=True), *_published(data / "nodes/cora.npz"))


def minesweeper(data: Path) -> NodeTask:
    x, edges, y, split = _published(data / "nodes/minesweeper.npz")
    return NodeTask(lambda: ResidualNetwork(7, 32, 10, 2), x, to_torch_csr_tensor(edges), y, split, score=auc)


def pages(data: Path) -> NodeTask:
    """The features are 64 singular vectors of the TF-IDF of the letter triples in a page's name."""
    nodes = pd.read_csv(data / "nodes/pages/nodes.csv.gz", keep_default_na=False)
    counts = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), min_df=5).fit_transform(nodes["page_name"])
    x = torch.tensor(TruncatedSVD(64, random_state=0).fit_transform(counts), dtype=torch.float32)
    edges = to_torch_csr_tensor(_edge_list(data / "nodes/pages/edges.csv.gz"))
    y = torch.tensor(pd.factorize(nodes["page_type"])[0])
    return NodeTask(lambda: GraphSAGE(64, 32, 2, 4, dropout=0.2), x, edges, y, _drawn_split(len(y)))


def squirrel(data: Path) -> NodeTask:
    return NodeTask(lambda: GAT(2089, 32, 2, 5, heads=2, dropout=0.2), *_published(data / "nodes/squirrel.npz"))


def cifar(data: Path) -> ImageTask:
    """A fifth of the training images validates."""

    def network() -> nn.Module:
        blocks = [
            layer
            for inputs, outputs in ((3, 16), (16, 32), (32, 64))
            for layer in (nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())
        ]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * 4 * 4, 10)).to(memory_format=torch.channels_last)

    (images, labels), (test_images, test_labels) = read_images(data / "images/cifar10-subset.tar.gz")
    split = torch.cat([(torch.arange(len(labels)) % 5 == 0).long(), torch.full_like(test_labels, 2)])
    return ImageTask(network, torch.cat([images, test_images]), torch.cat([labels, test_labels]), split)


def pubmed(data: Path) -> NodeTask:
    """GIN sums its neighbours, so its inputs vary widely in size."""
    x, edges, y, split = _published(data / "nodes/pubmed.npz")
    return NodeTask(lambda: GIN(500, 32, 2, 3, dropout=0.2), x, to_torch_csr_tensor(edges), y, split)


def citeseer(data: Path) -> NodeTask:
    """The public split, with its 120 labels."""
    path = data / "nodes/citeseer.npz"
    x, edges, y, split = _published(path)
    split[(split == 0) & ~torch.tensor(np.load(path)["train_mask"])] = 3
    return NodeTask(lambda: GCN(3703, 16, 2, 6, dropout=0.5, cached=True), x, edges, y, split)


RACE = {"cora": cora, "minesweeper": minesweeper, "pages": pages, "squirrel": squirrel, "cifar": cifar}
OTHERS = {"pubmed": pubmed, "citeseer": citeseer}
