from types import SimpleNamespace

import torch

from client_app.training.pseudo_labels import with_pseudo_labels


def test_a_model_that_leans_one_way_cannot_flood_training_with_that_class():
    logits = torch.tensor([[9.0, 0]]).repeat(1000, 1)
    logits[500:600] = 0  # it is unsure of these
    rows = SimpleNamespace(
        inputs=logits,
        device="cpu",
        candidates=torch.arange(20, 1000),
    )
    rows.model = SimpleNamespace(forward=torch.nn.Identity())
    real = torch.arange(20), torch.tensor([0] * 5 + [1] * 15)
    chosen, labels = with_pseudo_labels(rows, *real, per_label=3)
    assert labels.bincount().tolist() == [5 + 15, 15]
    assert not ((chosen >= 500) & (chosen < 600)).any()
