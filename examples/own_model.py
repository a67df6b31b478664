"""A model of your own. From this folder:

fedlantern simulate DATA --label COLUMN --set model=own_model:build --out run
fedlantern predict run NEW --model own_model:build
"""

from torch import nn


def build(shape: tuple[int, ...], classes: int) -> tuple[nn.Module, nn.Module]:
    """`shape` is one row's: (inputs,), or (channels, side, side) for images."""
    encoder = nn.Sequential(nn.Linear(shape[0], 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1))
    return encoder, nn.Linear(32, classes)
