"""Refusing a training that cannot fit, before it starts."""

from pathlib import Path

import psutil
import torch

from tercet.errors import TercetError
from tercet.graph.graph import Graph
from tercet.links.embedding.recipes import Settings, rows_scored
from tercet.links.models import MODELS

_FLOAT = 4
_BYTES_PER_FACT = 100  # its ids, its place in the shuffle and its entries in the indexes
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(graph: Graph, settings: Settings, device: torch.device, processes: int) -> None:
    with torch.device("meta"):
        model = MODELS[settings.model](len(graph.entities) // processes, 2 * len(graph.relations), settings.dim)
    copies = 1 + (2 if settings.optimizer == "adam" else 1) + (settings.ensemble != "none") + settings.stops_early
    tables = copies * sum(weight.numel() for weight in model.parameters())
    questions, rows = 2 * min(settings.batch_size, len(graph.triples)), rows_scored(settings, len(graph.entities))
    scores = 0 if settings.strategy == "kvsall" and device.type == "cpu" else 3 * questions * rows // processes
    step = scores + 4 * rows * settings.dim + 6 * questions * (model.relations.shape[1] + settings.dim)
    gathered = 2 * len(graph.entities) * settings.dim * (processes > 1)  # by the first process, to write the run
    needed = _FLOAT * max(tables + step, gathered) + _BYTES_PER_FACT * len(graph.triples) * (device.type == "cpu")
    if needed > (available := _available(device)):
        advice = "lower --dim, or share the table among machines with torchrun"
        if gathered > tables + step:
            advice = "lower --dim, or give the first process more, as it gathers two whole tables at the end"
        elif step > tables:
            advice = "lower --batch-size or --dim, or use --strategy sampled"
        sizes = f"about {needed / 1e9:,.1f} GB of memory, and {device} has {available / 1e9:,.1f} GB free"
        raise TercetError(f"this training needs {sizes}: {advice}")


def _available(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min([psutil.virtual_memory().available, *([] if limit == "max" else [int(limit)])])
