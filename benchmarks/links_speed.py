"""tercet beside PyKEEN on FB15k-237, each piece in its own process, one after another."""

import argparse
import json
import tempfile
from pathlib import Path

from harness import save_result
from links_accuracy import source, train_and_evaluate, worker


def like_for_like(data, dim, device):
    pykeen, ours = (worker(name, data, dim, device) for name in ("pykeen_kvsall", "tercet_kvsall"))
    ratios = {
        "float32_speedup": pykeen["epoch"] / ours["float32"],
        "default_speedup": pykeen["epoch"] / ours["default"],
        "float32_over_products": ours["float32"] / min(ours["products_torch"], ours["products_onednn"]),
    }
    return {"pykeen": pykeen, "tercet": ours} | ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with a subfolder for each graph; unset, they are downloaded"
    )
    parser.add_argument("--gpu", action="store_true", help="the GPU comparison in place of the CPU's")
    parser.add_argument("--beside", type=Path, help="the `src` folder of another version, to train FB15k-237 too")
    arguments = parser.parse_args()
    large = source(arguments.data, "fb15k-237")
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch)
        if arguments.gpu:
            result = {f"kvsall_{dim}": like_for_like(large, dim, "cuda") for dim in (256, 2048)}
            wide = "--dim", "4000", "--strategy", "1vsall", "--batch-size", "1000", "--epochs", "25", "--rate", "0.1"
            result["wide"] = train_and_evaluate(large, runs / "wide", *wide, "--relation-weight", "1", "--no-paths")
        else:
            result = {"kvsall": like_for_like(large, 256, "cpu")}
            pykeen = result["kvsall"]["pykeen"]

            def train(name, data, *options, env=None):
                result[name] = train_and_evaluate(data, runs / name, "--device", "cpu", *options, env=env)
                result[name]["pykeen_epochs"] = result[name]["train_seconds"] / pykeen["epoch"]

            for graph in ("umls", "kinship", "fb15k-237"):
                train(graph, source(arguments.data, graph))
            if arguments.beside:
                train("fb15k-237 beside", large, env={"PYTHONPATH": str(arguments.beside)})
            train("fb15k-237 at half the effort", large, "--effort", 0.5)
            result["evaluate_speedup"] = pykeen["ranking"] / result["fb15k-237"]["evaluate_seconds"]
            result["latency"] = worker("latency", runs / "fb15k-237")
            result["ensemble"] = worker("ensemble_share", large)
            result["agreement"] = worker("agreement", runs / "kinship")
    print(json.dumps(result, indent=1))
    save_result("links-speed-gpu" if arguments.gpu else "links-speed", result)


if __name__ == "__main__":
    main()
