import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fedlantern
from common.learning.surrogates import TEMPERATURE, Examples, Surrogate
from common.modalities.schema import Schema
from common.protocol.account import permits
from common.protocol.statistics.surrogate import SurrogateGradient
from common.protocol.statistics.vectors import Amount
from common.study import Study
from server_app.explain import pooling

DRAWS = torch.Generator().manual_seed(0)
ROWS = torch.randn(300, 5, generator=DRAWS) * torch.arange(1, 6) + 2
LOGITS = (ROWS @ torch.randn(5, 3, generator=DRAWS)).tanh() * 4
SCHEMA = Schema(
    label="y", classes=list("abc"), centres=ROWS.mean(0).tolist(), spreads=ROWS.std(0).tolist()
)


@pytest.mark.parametrize("rows", [ROWS, ROWS.to_sparse_csr()])
def test_the_gradient_is_autograds_of_torchs_kl(rows):
    at = torch.randn(3, 6, generator=DRAWS).requires_grad_()
    student, teacher = Surrogate.unpacked(at)(ROWS) / TEMPERATURE, LOGITS / TEMPERATURE
    expected = TEMPERATURE**2 * torch.nn.functional.kl_div(
        student.log_softmax(1), teacher.softmax(1), reduction="sum"
    )
    loss, gradient = Examples(rows, LOGITS).loss_and_gradient(Surrogate.unpacked(at.detach()))
    assert float(loss) == pytest.approx(expected.item(), rel=1e-4)
    slopes = torch.autograd.grad(expected, at)[0]
    np.testing.assert_allclose(torch.column_stack(gradient), slopes, rtol=1e-3, atol=1e-2)


def test_its_few_sums_find_scikit_learns_fit():
    asked = []

    def summing(statistic):
        asked.append(at := Surrogate.unpacked(torch.from_numpy(statistic.at)))
        loss, gradient = Examples(ROWS, LOGITS).loss_and_gradient(at)
        total = np.append(torch.column_stack(gradient), [float(loss), len(ROWS)])
        return {SurrogateGradient: Amount(total)}

    ours = Surrogate.unpacked(torch.from_numpy(pooling.fitted(None, SCHEMA, summing)))
    soft = (LOGITS / TEMPERATURE).softmax(1).T.flatten()
    reference = LogisticRegression(alpha=1e-4).fit(
        ROWS.repeat(3, 1), np.repeat([0, 1, 2], 300), soft
    )
    chances = (ours(ROWS) / TEMPERATURE).softmax(1)
    np.testing.assert_allclose(chances, reference.predict_proba(ROWS), atol=0.03)
    assert len(asked) <= pooling.SUMS


def test_without_a_sum_the_last_surrogate_stays():
    last = np.ones((3, 6), np.float32)
    assert pooling.fitted(last, SCHEMA, lambda statistic: {}) is last


def test_no_site_adds_to_it_under_an_epsilon():
    assert permits(Study(), SurrogateGradient.disclosure)
    assert not permits(Study(epsilon=8), SurrogateGradient.disclosure)


def texts(topics, seed):
    draws = np.random.default_rng(seed)
    words = [[f"{topic}{each}" for each in "abcdefgh"] + ["the", "of", "in"] for topic in topics]
    return pd.DataFrame(
        {"text": " ".join(draws.choice(own, 8)), "topic": topic}
        for topic, own in zip(topics, words, strict=True)
        for _ in range(60)
    )


@pytest.mark.parametrize("masks", [False, True])
def test_a_site_with_one_topic_explains_all_three(tmp_path, masks):
    topics = ["sea", "sky", "wood"]
    run = fedlantern.simulate(
        [texts([topic], seed) for seed, topic in enumerate(topics)],
        "topic",
        out=tmp_path,
        test=texts(topics, 9),
        text=["text"],
        encoder="none",
        initial="100%",
        budget=0,
        rounds=3,
        secure_aggregation=masks,
    )
    last = run.metrics.iloc[-1]
    assert last["agreement"] > 0.95 > 0.6 > last["unaligned_agreement"]
    assert last["top_overlap"] > 0.75
