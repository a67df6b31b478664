"""The other peer: `peer.py`'s network and training on NVFlare, over two real sites with TLS.

It runs in an environment of its own, with `nvflare` and `torch`, and prints the seconds of a step.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from nvflare import client as flare
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SITES, STEPS = 2, 20


class Network(nn.Sequential):
    def __init__(self, inputs: int) -> None:
        super().__init__(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 2))
        self.inputs = inputs


def site(data: Path) -> None:
    flare.init()
    own, arrays = slice(int(flare.get_site_name()[-1]) - 1, None, SITES), np.load(data)
    train, test = (
        TensorDataset(*(torch.tensor(arrays[f"{axis}_{part}"][own]) for axis in "xy"))
        for part in ("train", "test")
    )
    model = Network(train.tensors[0].shape[1])
    while flare.is_running():
        model.load_state_dict(flare.receive().params)
        with data.with_name(flare.get_site_name()).open("a") as starts:
            starts.write(f"{time.monotonic()}\n")
        with torch.no_grad():
            right = sum(int((model(x).argmax(1) == y).sum()) for x, y in DataLoader(test, 128))
        optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
        for inputs, labels in DataLoader(train, 128, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
        flare.send(
            flare.FLModel(params=model.state_dict(), metrics={"accuracy": right / len(test)})
        )


def coordinator(data: Path) -> None:
    import nvflare_peer
    from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
    from nvflare.recipe import PocEnv

    os.environ["NVFLARE_POC_WORKSPACE"] = str(data.with_name("nvflare"))
    recipe = FedAvgRecipe(
        model=nvflare_peer.Network(np.load(data)["x_test"].shape[1]),
        min_clients=SITES,
        num_rounds=STEPS,
        train_script=__file__,
        train_args=f"{data} site",
    )
    recipe.execute(PocEnv(num_clients=SITES)).get_result()
    print(np.median(np.diff(np.loadtxt(data.with_name("site-1")))[1:]))


if __name__ == "__main__":
    (site if sys.argv[2:] else coordinator)(Path(sys.argv[1]))
