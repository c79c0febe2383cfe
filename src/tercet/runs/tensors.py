"""Large weights, which are mapped rather than read, and checked in place."""

from concurrent.futures import Future
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from xxhash import xxh3_64

from tercet.errors import DamagedRunError
from tercet.runs.checksums import Stamp, difference, in_background

_CHECKED_AT_ONCE = 4 << 20  # bytes, which take well under a millisecond


class MappedTensors:
    """A file's tensors, given out only once they match its checksum. The file may be moved or deleted meanwhile.

    Paging a file in costs more than hashing it. So the check reads the tensors' own memory, and spares their first
    use that cost; and a large file that is never used is never read.
    """

    def __init__(
        self, tensors: dict[str, Tensor], path: Path, header: bytes = b"", expected: Stamp | None = None
    ) -> None:
        self._tensors, self._path, self._header, self._expected = tensors, path, header, expected
        self._ahead: Future[Stamp] | None = None

    @classmethod
    def open(cls, path: Path, expected: Stamp | None, ahead: bool) -> MappedTensors:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        size = path.stat().st_size
        with path.open("rb") as file:  # the format leaves no gaps: all that is not a tensor is the header
            header = file.read(size - sum(tensor.nbytes for tensor in tensors.values()))
        mapped = cls(tensors, path, header, expected)
        if size <= _CHECKED_AT_ONCE:
            mapped._verify()
        elif ahead and expected is not None:
            mapped._ahead = in_background(mapped._stamp)
        return mapped

    def get(self, device: torch.device | str = "cpu") -> dict[str, Tensor]:
        self._verify()
        return {name: tensor.to(device) for name, tensor in self._tensors.items()}

    def _verify(self) -> None:
        if self._expected is None:
            return
        found = self._ahead.result() if self._ahead else self._stamp()
        if how := difference(found, self._expected):
            raise DamagedRunError(how, self._path)
        self._expected = self._ahead = None

    def _stamp(self) -> Stamp:
        """That of the whole file."""
        digest, size = xxh3_64(self._header), len(self._header)
        for tensor in self._tensors.values():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
            size += tensor.nbytes
        return {"size": size, "xxh3": digest.hexdigest()}
