"""Public data sets with fixed test sets. benchmarks/README.md gives their sources."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.model_selection import train_test_split

DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"

Split = tuple[pd.DataFrame, pd.DataFrame]


def _stratified(rows: pd.DataFrame, label: str, share: float = 0.3) -> Split:
    train, test = train_test_split(rows, test_size=share, stratify=rows[label], random_state=0)
    return train, test


def _adult(folder: Path) -> Split:
    rows = pd.read_csv(folder / "adult/adult.csv.gz")
    return rows[:32_561], rows[32_561:]


def _ag_news(folder: Path) -> Split:
    def read(name: str) -> pd.DataFrame:
        rows = pd.read_csv(folder / f"ag_news/{name}.csv.gz")
        text = rows["Text"] if "Text" in rows else rows["Title"] + " " + rows["Description"]
        return pd.DataFrame({"text": text, "topic": rows["Class Index"]})

    return pd.concat([read("train"), read("train_extra")]), read("test")


def _banking77(folder: Path) -> Split:
    train, test = (pd.read_csv(folder / f"banking77/{part}.csv.gz") for part in ("train", "test"))
    return train, test


def mimic_rows(folder: Path) -> pd.DataFrame:
    """As in LR-XFL: died at any time, without the columns that give that away."""
    rows = pd.read_csv(folder / "mimic2/full_cohort_data.csv")
    deaths = ["day_28_flg", "hosp_exp_flg", "icu_exp_flg"]
    rows["died"] = (rows[deaths].any(axis=1) | (rows["censor_flg"] == 0)).astype(int)
    dropped = ["censor_flg", "mort_day_censored", "hospital_los_day", "service_unit"]
    return rows.drop(columns=[*deaths, *dropped, "day_icu_intime"])


def _whole(path: str, label: str) -> Callable[[Path], Split]:
    return lambda folder: _stratified(pd.read_csv(folder / path), label)


@dataclass(frozen=True)
class DataSet:
    read: Callable[[Path], Split] | None  # None for MNIST, which is not a table
    settings: dict[str, object] = field(default_factory=dict)


SETS = {
    "adult": DataSet(_adult, {"label": "income"}),
    "mnist": DataSet(None),
    "ag-news": DataSet(_ag_news, {"label": "topic", "text": ["text"]}),
    "banking77": DataSet(_banking77, {"label": "category", "text": ["text"]}),
    "mimic2": DataSet(lambda folder: _stratified(mimic_rows(folder), "died"), {"label": "died"}),
    "credit-card": DataSet(_whole("creditcard/creditcard.csv.gz", "Class"), {"label": "Class"}),
    "imdb": DataSet(_whole("imdb/train.csv.gz", "label"), {"label": "label", "text": ["text"]}),
    "german-credit": DataSet(
        _whole("german_credit/german_credit.csv", "class"), {"label": "class"}
    ),
}


def _quarter(read: Callable[[Path], pd.DataFrame], label: str) -> DataSet:
    return DataSet(lambda folder: _stratified(read(folder), label, 0.25), {"label": label})


def _csv(path: str) -> Callable[[Path], pd.DataFrame]:
    return lambda folder: pd.read_csv(folder / path)


_NEW = ["support2", "grid_stability", "nursery", "page_blocks", "satimage", "splice", "hypothyroid"]
# With the quarter that was set aside while the default for tables was chosen.
TABLES = {
    "adult": _quarter(_csv("adult/adult.csv.gz"), "income"),
    "mimic2": _quarter(mimic_rows, "died"),
    "german-credit": _quarter(_csv("german_credit/german_credit.csv"), "class"),
    **{name: _quarter(_csv(f"tables/{name}.csv.gz"), "label") for name in _NEW},
}


def _brain_mri(folder: Path, out: Path) -> Path:
    """Without copies, not even rescaled ones, and with a quarter set aside."""
    if not out.exists():
        with zipfile.ZipFile(folder / "brain_mri/brain_mri.zip") as archive:
            names = sorted(name for name in archive.namelist() if not name.endswith("/"))
            small = [Image.open(archive.open(name)).convert("L").resize((24, 24)) for name in names]
            likeness = np.corrcoef(np.array(small).reshape(len(names), -1))
            kept = pd.DataFrame({"file": names})[~(np.tril(likeness, -1) > 0.995).any(axis=1)]
            kept["label"] = kept["file"].str.split("/").str[-2]
            for side, own in zip(["train", "test"], _stratified(kept, "label", 0.25), strict=True):
                for number, name, label in own.itertuples():
                    (out / side / label).mkdir(parents=True, exist_ok=True)
                    (out / side / label / f"{number}{Path(name).suffix}").write_bytes(
                        archive.read(name)
                    )
    return out


def prepare(
    name: str, folder: Path, cache: Path, *, rows: int | None = None, sets=SETS
) -> dict[str, object]:
    """Write the set to `cache`, with at most `rows` to train on, and return its settings."""
    cache.mkdir(parents=True, exist_ok=True)
    if name == "brain-mri":
        return {"data": [_brain_mri(folder, cache / name)]}
    stem, chosen = cache / f"{name}-{rows or 'all'}", sets[name]
    if chosen.read is None:
        file = stem.with_suffix(".npz")
        if not file.exists():
            arrays = dict(np.load(folder / "mnist/mnist.npz"))
            for axis in "xy":
                arrays[f"{axis}_train"] = arrays[f"{axis}_train"][:rows]
            np.savez(file, **arrays)
        return {"data": [file]}
    files = stem.with_suffix(".train.parquet"), stem.with_suffix(".test.parquet")
    if not files[1].exists():
        train, test = chosen.read(folder)
        train.sample(min(rows or len(train), len(train)), random_state=0).to_parquet(files[0])
        test.to_parquet(files[1])
    return chosen.settings | {"data": [files[0]], "test": files[1]}
