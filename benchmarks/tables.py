"""Results as the tables of docs/results.md."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    lines = [["", *table.columns], ["---"] * (1 + table.shape[1])]
    lines += [[name, *line] for name, line in table.iterrows()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
