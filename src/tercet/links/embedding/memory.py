"""Refusing a training that cannot fit, before it starts. `benchmarks/links_memory.py` holds this against peaks."""

from pathlib import Path

import psutil
import torch

from tercet.errors import TercetError
from tercet.graph.graph import Graph
from tercet.links.embedding.recipes import Settings, rows_scored
from tercet.links.evidence.source import fits_dense
from tercet.links.models import MODELS
from tercet.links.ranking import block_size, blocks_at_once

_FLOAT = 4
_TRAINING_BYTES, _INDEX_BYTES = 30, 120  # for each fact
_LIBRARY_BYTES = 100e6  # code and buffers that a first training loads
# Arrays as large as a block of scores that are held at once: to rank, to blend, and to blend with dense evidence.
_RANKING_BLOCKS, _BLENDING_BLOCKS, _DENSE_BLOCKS = 4, 8, 85
_BYTES_PER_LESSON, _MOST_LESSON_SCORES = 50_000, 300e6  # a validation fact's rivals, with their features
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(needed: tuple[float, str], device: torch.device) -> None:
    """For so many bytes, with the advice to give if they are lacking."""
    if needed[0] > (available := _available(device)):
        sizes = f"about {needed[0] / 1e9:,.1f} GB of memory, and {device} has {available / 1e9:,.1f} GB free"
        raise TercetError(f"this training needs {sizes}: {needed[1]}")


def for_training(graph: Graph, settings: Settings, device: torch.device, processes: int) -> tuple[float, str]:
    """One embedding's, in each of the processes that share it."""
    with torch.device("meta"):
        model = MODELS[settings.model](len(graph.entities) // processes, 2 * len(graph.relations), settings.dim)
    moments = 2 if settings.optimizer == "adam" else settings.strategy != "sampled"
    copies = 1 + moments + (settings.ensemble != "none") + settings.stops_early
    tables = copies * sum(weight.numel() for weight in model.parameters())
    questions, rivals = 2 * min(settings.batch_size, len(graph.triples)), rows_scored(settings, len(graph.entities))
    scores = 0 if settings.strategy == "kvsall" and device.type == "cpu" else 3 * questions * rivals
    rows = rivals * (questions // settings.group_size if settings.is_sampled else 1)
    step = scores + 4 * rows * settings.dim + 6 * questions * (model.relations.shape[1] + settings.dim)
    facts = _TRAINING_BYTES * len(graph.triples) // processes * (device.type == "cpu")
    advice = "lower --dim, or share the table among machines with torchrun"
    if step > tables:
        advice = "lower --batch-size or --dim, or use --strategy sampled"
    return _FLOAT * (tables + step) + facts, advice


def after_training(
    graph: Graph, settings: Settings, held_out: int, device: torch.device, *, tables: int, paths: bool
) -> dict[torch.device, tuple[float, str]]:
    """For evidence, probabilities and measures, beside so many `tables` of entities: the host's, and a card's."""
    entities, is_dense = len(graph.entities), paths and fits_dense(graph)
    questions = min(block_size(entities, small=is_dense), 2 * len(graph.triples))
    blocks: float = _BLENDING_BLOCKS if paths else _RANKING_BLOCKS
    if is_dense:  # each further thread adds about half
        blocks = _DENSE_BLOCKS * (1 + blocks_at_once(entities, small=True)) / 2
    floats = entities * (tables * settings.dim + blocks * questions)
    lessons = _BYTES_PER_LESSON * min(held_out, _MOST_LESSON_SCORES / (2 * entities)) * paths
    needed = {torch.device("cpu"): _LIBRARY_BYTES + _INDEX_BYTES * len(graph.triples) + lessons}
    needed[device] = needed.get(device, 0) + _FLOAT * floats
    advice = "lower --dim, or use --no-paths" if paths else "lower --dim"
    return {place: (size, advice) for place, size in needed.items()}


def _available(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min([psutil.virtual_memory().available, *([] if limit == "max" else [int(limit)])])
