"""An evaluation as rows of a table, for the terminal and the report. It needs no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

RANK_METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
LIST_METRICS = ("recall@10", "recall@20", "ndcg@10", "ndcg@20", "auc", "average_precision")
BEFORE_REFIT = "measured with the model that never saw the holdouts; the delivered model has learned them since"


def metric_rows(result: Mapping[str, Any], metrics: Sequence[str] = RANK_METRICS) -> list[dict[str, Any]]:
    rows = {"model": result, "embedding alone": result["embedding"]}
    if "last_iterate" in result:
        rows["its last iterate"] = result["last_iterate"]
    return named_rows(rows, metrics)


def named_rows(rows: Mapping[str, Mapping[str, Any]], metrics: Sequence[str] = RANK_METRICS) -> list[dict[str, Any]]:
    return [{"": name} | {metric: row[metric] for metric in metrics} for name, row in rows.items()]


def comparison_rows(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = {"model": result["comparison"]["model"]} | result["baselines"]
    return [
        {
            "": name.replace("_", " "),
            "mrr": row["mrr"],
            "95% interval": "{:.3f} to {:.3f}".format(*row["intervals"]["mrr"]),
        }
        | {metric: row[metric] for metric in ("hits@10", "recall@20", "auc")}
        for name, row in rows.items()
    ]
