"""A nested training state as the flat arrays of one safetensors file, with no pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_OUTLINE = "outline.json"


def pack(state: Any) -> dict[str, np.ndarray]:
    """Dictionaries with text keys, lists, tensors and JSON values. A tuple comes back as a list."""
    arrays: dict[str, np.ndarray] = {}

    def reference(tensor: Tensor) -> dict[str, Any]:
        # A fused optimizer needs its state in the memory layout of its parameter, which may be column by column.
        by_columns = tensor.dim() == 2 and not tensor.is_contiguous()
        key = str(len(arrays))
        arrays[key] = (tensor.T if by_columns else tensor).detach().cpu().numpy()
        return {"tensor": key, "by_columns": by_columns}

    outline = json.dumps(state, default=reference)
    return arrays | {_OUTLINE: np.frombuffer(outline.encode(), np.uint8)}


def unpack(arrays: Mapping[str, np.ndarray], device: torch.device) -> Any:
    def resolve(value: dict[str, Any]) -> Any:
        if value.keys() != {"tensor", "by_columns"}:
            return value
        tensor = torch.tensor(arrays[value["tensor"]], device=device)
        return tensor.T if value["by_columns"] else tensor

    return json.loads(arrays[_OUTLINE].tobytes(), object_hook=resolve)
