"""Public data sets by name: downloaded once, checked, and kept in a cache."""

import os
import re
import shutil
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tercet.errors import InputError, TercetError
from tercet.io.folders import split_files
from tercet.io.merging import read_files
from tercet.io.options import ReadOptions
from tercet.io.tables.streams import check_unpacked_size
from tercet.paths import user_path

_SPLITS = ("train", "valid", "test")
_CONVE = "https://github.com/TimDettmers/ConvE/raw/f3c0eb286025410fa5b4c04696c918264163d0ca"
_NELL = (
    "https://raw.githubusercontent.com/ibalazevic/multirelational-poincare"
    "/34523a61ca7867591fd645bfb0c0807246c08660/data"
)
_CODEX = "https://raw.githubusercontent.com/tsafavi/codex/master/data/triples"
_SML_BENCH = "https://raw.githubusercontent.com/SmartDataAnalytics/SML-Bench/master/learningtasks"
_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data"
PLANETOID_PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
_TEXT_FILES = tuple(f"{split}.txt" for split in _SPLITS)


@dataclass(frozen=True)
class Dataset:
    address: str
    files: tuple[str, ...]
    counts: dict[str, int]
    """As published. A download that has no checksum must match them."""
    sha256: str | None = None


def _graph(address: str, files: tuple[str, ...], *counts: int, sha256: str | None = None) -> Dataset:
    return Dataset(address, files, dict(zip(("entities", "relations", *_SPLITS), counts, strict=False)), sha256)


def _planetoid(name: str, *counts: int) -> Dataset:
    files = tuple(f"ind.{name}.{part}" for part in PLANETOID_PARTS)
    return Dataset(_PLANETOID, files, dict(zip(("nodes", "edges", "features", "classes"), counts, strict=True)))


_CHECKSUMS = {
    "umls": "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd",
    "kinship": "a3cb9ca67213eb38133aebc12901195e283d844ebd59f1a6cbf2d4fa12ced4e6",
    "FB15k-237": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8",
    "WN18RR": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060",
}


def _conve(archive: str, *counts: int) -> Dataset:
    return _graph(_CONVE, (f"{archive}.tar.gz",), *counts, sha256=_CHECKSUMS.get(archive))


GRAPH_DATASETS = {
    "umls": _conve("umls", 135, 46, 5216, 652, 661),
    "kinship": _conve("kinship", 104, 25, 8544, 1068, 1074),
    "fb15k-237": _conve("FB15k-237", 14541, 237, 272115, 17535, 20466),
    "wn18rr": _conve("WN18RR", 40943, 11, 86835, 3034, 3134),
    "yago3-10": _conve("YAGO3-10", 123182, 37, 1079040, 5000, 5000),
    "nell-995-h100": _graph(f"{_NELL}/NELL-995-h100", _TEXT_FILES, 22411, 43, 50314, 3763, 3746),
    "nell-995-h50": _graph(f"{_NELL}/NELL-995-h50", _TEXT_FILES, 34667, 86, 72767, 5440, 5393),
    "nell-995-h25": _graph(f"{_NELL}/NELL-995-h25", _TEXT_FILES, 70145, 172, 122618, 9194, 9187),
    "codex-s": _graph(f"{_CODEX}/codex-s", _TEXT_FILES, 2034, 42, 32888, 1827, 1828),
    "mutagenesis": _graph(f"{_SML_BENCH}/mutagenesis/owl/data", ("mutagenesis.owl",), 14250, 8, 55023),
    "carcinogenesis": _graph(f"{_SML_BENCH}/carcinogenesis/owl/data", ("carcinogenesis.owl",), 22540, 9, 63382),
}
NODE_DATASETS = {
    "cora": _planetoid("cora", 2708, 10556, 1433, 7),
    "citeseer": _planetoid("citeseer", 3327, 9104, 3703, 6),
    "pubmed": _planetoid("pubmed", 19717, 88648, 500, 3),
}
DATASETS = GRAPH_DATASETS | NODE_DATASETS


def dataset_name(text: str) -> str | None:
    """The data set that the text names, whatever its letter case and hyphens."""
    plain = re.sub(r"[-_]", "", text.lower())
    return next((name for name in DATASETS if name.replace("-", "") == plain), None)


def cache_folder() -> Path:
    import pooch

    return user_path(os.environ.get("TERCET_CACHE") or pooch.os_cache("tercet"))


def fetch_dataset(name: str) -> Path:
    """A folder of splits for a knowledge graph, or an .npz file for a node task. Only checked data enters the cache."""
    if (known := dataset_name(name)) is None:
        raise InputError(f"no data set {name!r}; the data sets are {', '.join(DATASETS)}")
    target = cache_folder() / (f"{known}.npz" if known in NODE_DATASETS else known)
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{known}-", dir=target.parent) as scratch:
            downloads = [_download(known, file, Path(scratch)) for file in DATASETS[known].files]
            ready = Path(scratch) / target.name
            _prepare(known, downloads, ready)
            if not target.exists():  # another process may have been quicker
                ready.rename(target)
    except OSError as error:
        raise TercetError(f"cannot write to the cache {target.parent}: {error.strerror}; set TERCET_CACHE") from error
    return target


def _download(name: str, file: str, folder: Path) -> Path:
    import pooch

    dataset, mirror = DATASETS[name], os.environ.get("TERCET_MIRROR")
    address = f"{mirror.rstrip('/')}/{name}/{file}" if mirror else f"{dataset.address}/{file}"
    print(f"downloading {address}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(address, None, file, folder, downloader=pooch.HTTPDownloader(timeout=30))
    except OSError as error:  # the errors of requests are among these
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the server answered {status}" if status else error.strerror or type(error).__name__
        raise TercetError(f"cannot download {address} ({cause}); fetch the data yourself and give its path") from error
    if dataset.sha256 and (found := pooch.file_hash(str(folder / file))) != dataset.sha256:
        raise TercetError(f"{address} has the checksum {found}, not {dataset.sha256}; nothing was kept")
    return folder / file


def _prepare(name: str, downloads: list[Path], ready: Path) -> None:
    try:
        if name in NODE_DATASETS:
            from tercet.io.datasets.planetoid import convert_planetoid

            counts = convert_planetoid(downloads[0].parent, name, ready)
        else:
            counts = _prepare_graph(downloads, ready)
    except (InputError, tarfile.TarError, EOFError) as error:
        cause = error.cause if isinstance(error, InputError) else error
        raise TercetError(f"the download of {name} is unreadable ({cause}); nothing was kept") from error
    for what, published in DATASETS[name].counts.items():
        if counts.get(what, 0) != published:
            found = f"{counts.get(what, 0):,} for {what}, where {published:,} is published"
            raise TercetError(f"the download of {name} counts {found}; nothing was kept")


def _prepare_graph(downloads: list[Path], ready: Path) -> dict[str, int]:
    ready.mkdir()
    for download in downloads:
        if not download.name.endswith(".tar.gz"):
            download.rename(ready / (download.name if len(downloads) > 1 else f"train{download.suffix}"))
            continue
        with tarfile.open(download) as archive:
            for member in archive:
                check_unpacked_size(download, member.offset_data + member.size)
                # Only the last part of a member's path is used, so that nothing lands outside the folder.
                file = Path(member.name).name
                if member.isfile() and file in _TEXT_FILES and (content := archive.extractfile(member)):
                    with (ready / file).open("wb") as copy:
                        shutil.copyfileobj(content, copy)
    graph = read_files(split_files(ready)[0], ReadOptions()).graph
    # Published sizes count the lines of a text file, and the distinct statements of an ontology.
    size = "triples" if downloads[0].suffix == ".owl" else "rows"
    splits = {file["split"]: file[size] for file in graph.reading["files"]}
    return {"entities": len(graph.entities), "relations": len(graph.relations), **splits}
