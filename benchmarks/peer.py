"""The peer: a tutorial-style Flower app, with stock FedAvg, a DataLoader and Adam.

It has Fedlantern's network and batch size, and only trains and evaluates. To be fair to it, its
data comes encoded already and is read once for each process.
"""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

client = ClientApp()
server = ServerApp()


def network(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 2))


@cache
def rows_of(file: str, part: str, site: int, sites: int) -> TensorDataset:
    arrays = np.load(file)
    return TensorDataset(*(torch.tensor(arrays[f"{axis}_{part}"][site::sites]) for axis in "xy"))


def unpack(message: Message, context: Context, part: str) -> tuple[nn.Module, DataLoader]:
    site, sites = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    rows = rows_of(str(context.run_config["data"]), part, site, sites)
    model = network(rows.tensors[0].shape[1])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model, DataLoader(rows, batch_size=128, shuffle=part == "train")


@client.train()
def train(message: Message, context: Context) -> Message:
    model, loader = unpack(message, context, "train")
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for inputs, labels in loader:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    metrics = MetricRecord({"num-examples": len(loader.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, loader = unpack(message, context, "test")
    with torch.no_grad():
        right = sum(int((model(inputs).argmax(1) == labels).sum()) for inputs, labels in loader)
    rows = len(loader.dataset)
    metrics = MetricRecord({"accuracy": right / rows, "num-examples": rows})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    rounds, sites, ends = int(config["rounds"]), int(config["sites"]), []
    first = ArrayRecord(network(np.load(str(config["data"]))["x_test"].shape[1]).state_dict())
    strategy = FedAvg(min_train_nodes=sites, min_evaluate_nodes=sites, min_available_nodes=sites)
    result = strategy.start(
        grid, first, rounds, evaluate_fn=lambda *_: ends.append(time.monotonic())
    )
    accuracy = result.evaluate_metrics_clientapp[rounds]["accuracy"]
    figures = {"accuracy": accuracy, "round_seconds": float(np.median(np.diff(ends)[1:]))}
    Path(str(config["out"])).write_text(json.dumps(figures))
