"""The ensemble paper's Fig. 1: ParameterEnsemble in an ordinary training loop, on a small convolutional network.

The archive holds {train,test}/CLASS/NAME.jpg, 32 by 32. The lines that use tercet are marked.
"""

import argparse
import io
import tarfile
from pathlib import Path

import numpy as np
import torch
from harness import RESULTS
from journal import Journal, spread
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

import tercet

BATCH = 128


def read_images(archive):
    found = {"train": [], "test": []}
    with tarfile.open(archive) as files:
        for file in files:
            if file.name.endswith(".jpg"):
                split, label, _ = file.name.split("/")
                found[split].append((np.asarray(Image.open(io.BytesIO(files.extractfile(file).read()))), label))
    classes = sorted({label for _, label in found["train"]})
    return [
        (
            torch.from_numpy(np.stack([image for image, _ in items])).permute(0, 3, 1, 2) / 128 - 1,
            torch.tensor([classes.index(label) for _, label in items]),
        )
        for items in found.values()
    ]


def network():
    blocks = [
        layer
        for inputs, outputs in ((3, 16), (16, 32), (32, 64))
        for layer in (nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * 4 * 4, 10)).to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(module, images, labels):
    module.eval()
    return (torch.cat([module(part) for part in images.split(BATCH)]).argmax(1) == labels).float().mean().item()


def curves(archive, epochs, seed):
    (images, labels), test = read_images(archive)
    sample = images[::5], labels[::5]
    torch.manual_seed(seed)
    module, rows = network(), []
    optimizer = torch.optim.Adam(module.parameters(), lr=0.005)
    ensemble = tercet.ParameterEnsemble(module, start=epochs // 4)  # tercet
    for _ in range(epochs):
        module.train()
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(images[batch]), labels[batch]).backward()
            optimizer.step()
        ensemble.update()  # tercet
        averaged = ensemble.averaged()  # tercet
        rows.append([[accuracy(each, *data) for data in (sample, test)] for each in (module, averaged)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, help="stop after about this long")
    arguments = parser.parse_args()
    journal, epochs = Journal("ensemble-images", arguments.minutes), arguments.epochs
    runs = 100 * np.array(
        [
            journal.result({"epochs": epochs, "seed": seed}, lambda seed=seed: curves(arguments.archive, epochs, seed))
            for seed in range(arguments.seeds)
        ]
    )
    figure = Figure(figsize=(7, 3), layout="constrained")
    for axes, name, own in zip(
        figure.subplots(1, 2, sharey=True), ("last iterate", "ensemble"), runs.transpose(2, 0, 1, 3), strict=True
    ):
        swing = np.abs(np.diff(own[:, epochs // 2 :, 1])).mean()
        print(f"{name}: test accuracy {spread(own[:, -1, 1])}%, swing over the second half {swing:.2f} points")
        axes.plot(range(1, epochs + 1), own[0], label=["training", "test"])
        axes.set(title=name, xlabel="epoch", ylabel="accuracy, %")
        axes.legend(frameon=False)
    figure.savefig(RESULTS / "ensemble-images.png", dpi=100)


if __name__ == "__main__":
    main()
