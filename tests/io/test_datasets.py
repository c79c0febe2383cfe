"""Downloads, from a server on loopback, and the pickles that some data sets come in."""

import collections
import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest
from scipy import sparse

import tercet
from tercet import InputError, TercetError
from tercet.io.datasets import catalogue as datasets
from tercet.io.datasets.pickles import load_pickle

SPLITS = {"train.txt": b"a\tr\tb\nb\tr\tc\n", "valid.txt": b"c\tr\ta\n", "test.txt": b"a\tr\tc\n"}
COUNTS = {"entities": 3, "relations": 1, "train": 2, "valid": 1, "test": 1}


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """Serves tmp_path/mirror in place of the public addresses, and lists what was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "mirror")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TERCET_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_an_archive_is_downloaded_once_and_unpacked_inside_the_cache(write, monkeypatch, requests, tmp_path):
    packed = archive({f"../../{name}": content for name, content in SPLITS.items()} | {"run.sh": b""})
    write("mirror/umls/umls.tar.gz", packed)
    small = dataclasses.replace(datasets.DATASETS["umls"], counts=COUNTS, sha256=hashlib.sha256(packed).hexdigest())
    monkeypatch.setitem(datasets.DATASETS, "umls", small)
    assert tercet.inspect("UMLS")["splits"] == tercet.inspect("umls")["splits"] == {"train": 2, "valid": 1, "test": 1}
    assert requests == ["/umls/umls.tar.gz"]
    assert sorted(tmp_path.rglob("*.txt")) == sorted(tmp_path / "cache" / "umls" / name for name in SPLITS)


@pytest.mark.parametrize(
    ("name", "file", "content", "cause"),
    [
        ("umls", "umls.tar.gz", archive(SPLITS), "checksum"),
        ("yago3-10", "YAGO3-10.tar.gz", archive(SPLITS), "counts 3 for entities, where 123,182 is published"),
        ("yago3-10", "YAGO3-10.tar.gz", b"<html>Please log in</html>", "unreadable"),
        ("codex-s", "train.txt", SPLITS["train.txt"], r"valid\.txt \(the server answered 404\)"),
    ],
    ids=["checksum", "counts", "not an archive", "missing file"],
)
def test_a_wrong_download_is_not_kept(write, tmp_path, name, file, content, cause):
    write(f"mirror/{name}/{file}", content)
    with pytest.raises(TercetError, match=cause):
        datasets.fetch_dataset(name)
    assert os.listdir(tmp_path / "cache") == []


def test_a_path_comes_before_a_data_set_of_its_name(write, monkeypatch, tmp_path, requests):
    write("umls/train.txt", SPLITS["train.txt"])
    monkeypatch.chdir(tmp_path)
    assert (tercet.inspect("umls")["triples"], requests) == (2, [])
    with pytest.raises(InputError, match="the data sets are umls, "):
        tercet.inspect("fb16k")
    with pytest.raises(InputError, match="tercet nodes train cora"):
        tercet.inspect("cora")


@pytest.mark.parametrize("name", [name for name in datasets.GRAPH_DATASETS if name != "yago3-10"])
def test_real_graphs_pass_the_published_counts(shared_data, write, monkeypatch, name):
    dataset = dataclasses.replace(datasets.DATASETS[name], sha256=None)  # these copies are repacked
    monkeypatch.setitem(datasets.DATASETS, name, dataset)
    if dataset.files[0].endswith(".owl"):
        files = {dataset.files[0]: gzip.decompress((shared_data / "rdf" / f"{name}.owl.gz").read_bytes())}
    else:
        packed = {file: (shared_data / "kg" / name / file.replace("txt", "tsv.gz")).read_bytes() for file in SPLITS}
        files = packed if len(dataset.files) > 1 else {dataset.files[0]: archive(packed)}
    for file, content in files.items():
        write(f"mirror/{name}/{file}", content)
    assert tercet.inspect(name)["entities"] == dataset.counts["entities"]


def test_cora_from_its_original_pickles(shared_data, tmp_path):
    shutil.copytree(shared_data / "nodes" / "planetoid-raw", tmp_path / "mirror" / "cora")
    with np.load(datasets.fetch_dataset("Cora")) as made, np.load(shared_data / "nodes" / "cora.npz") as expected:
        assert set(made) == set(expected)
        for key in expected:
            np.testing.assert_array_equal(made[key], expected[key], strict=True)


def test_planetoid_nodes_that_the_test_index_skips(write, tmp_path):
    from tercet.io.datasets.planetoid import convert_planetoid

    one_hot = np.eye(2, dtype=np.int32)
    parts = {
        "allx": sparse.csr_matrix([[1.0], [2.0]]),
        "tx": sparse.csr_matrix([[5.0], [3.0]]),
        "y": one_hot[:1],
        "ally": one_hot,
        "ty": one_hot[::-1].copy(),
        "graph": {0: [4, 0], 3: [1]},
    }
    for part, value in parts.items():
        write(f"ind.toy.{part}", pickle.dumps(value, protocol=3))
    write("ind.toy.test.index", "4\n2\n")
    assert convert_planetoid(tmp_path, "toy", tmp_path / "toy.npz") == {
        "nodes": 5,
        "edges": 4,
        "features": 1,
        "classes": 2,
    }
    with np.load(tmp_path / "toy.npz") as made:
        x = sparse.csr_matrix((made["x_data"], made["x_indices"], made["x_indptr"]))
        assert (x.toarray().ravel().tolist(), made["y"].tolist()) == ([1, 2, 3, 0, 5], [0, 1, 0, 0, 1])
        assert made["test_mask"].nonzero()[0].tolist() == [2, 4]


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_containers_are_read(write, protocol):
    value = collections.defaultdict(set, {("e", ("r",)): {(1, (2, -2))}, "é": frozenset([1.5])})
    assert load_pickle(write("a.pkl.gz", gzip.compress(pickle.dumps(value, protocol)))) == value


def test_a_pickle_runs_nothing(write, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for value in (MakesFolder(), np.array([MakesFolder()]), np.array(["text"], dtype=object)):
        with pytest.raises(InputError, match="cannot read the pickle"):
            load_pickle(write("a.pkl", pickle.dumps(value)), arrays=True)
    assert not (tmp_path / "made").exists()
    with pytest.raises(InputError, match="cannot read the pickle"):
        load_pickle(write("cut.pkl", pickle.dumps(list(range(9)))[:-3]))
