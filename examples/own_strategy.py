"""A query strategy of your own: among doubtful rows, those on which local and global differ most.

In the folder that holds this file:

    python own_strategy.py
    fedlantern simulate data.csv --label y --strategy own_strategy:strategy --out run
"""

import fedlantern


@fedlantern.Strategy
def strategy(pool: fedlantern.Pool, budget: int):
    local = pool.train_local()

    def score(batch):
        shared, own = pool.global_model(batch).softmax(1), local(batch).softmax(1)
        return (1 - shared.amax(1)) * (shared - own).abs().sum(1)

    return pool.best(score, budget, "disagreement")


if __name__ == "__main__":
    from fedlantern.testing.strategy import check_strategy

    check_strategy(strategy)
    print("The strategy keeps the contract.")
