"""SPSS, SAS and Stata files, with their value labels, missing codes and dates."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import limits
from common.errors import UserError
from common.modalities.table.parsing.cells import Table, check_size, spell
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.readings import NO_VALUE, NOT_KNOWN
from common.modalities.table.parsing.typed_sources import read_frame
from common.study.names import keys_among

_SIGNATURES = {  # by the name of pyreadstat's reader
    "sav": rb"\$FL[23]",
    "por": rb"(?s).{,200}SPSS PORT FILE",
    "dta": rb"<stata_dta>|[h-s][\x01\x02]\x01",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_UNKNOWN = re.compile(f"(?!none|nil)({NO_VALUE}|{NOT_KNOWN})")  # on a scale, "none" is its zero


def statistical_format(start: bytes) -> str | None:
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), None)


def read_statistical(data: bytes, kind: str, path: Path, declared: Declared) -> Table:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    try:
        _, about = read(io.BytesIO(data), metadataonly=True)
        check_size(rows=about.number_rows or 0, columns=about.number_columns)
        formats = about.original_variable_types
        frame, about = read(
            io.BytesIO(data),
            row_limit=limits.MAX_ROWS + 1,
            dates_as_pandas_datetime=True,
            # pyreadstat knows only the commonest of Stata's ways to show a date.
            extra_date_formats=[f for f in formats.values() if re.match("%-?t?d", f or "")],
            extra_datetime_formats=[f for f in formats.values() if re.match("%-?t[cC]", f or "")],
        )
        labels = dict(about.variable_value_labels)
        catalogs = [path.with_name(f"{stem}.sas7bcat") for stem in (path.stem, "formats")]
        if kind in ("sas7bdat", "xport") and (found := next(filter(Path.exists, catalogs), None)):
            sets = pyreadstat.read_sas7bcat(found)[1].value_labels
            for name, own in about.variable_to_label.items():
                labels[name] = sets.get(own.upper().rstrip(".0123456789"), {})  # less its width
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise UserError(f"is damaged or cut short ({error}). Copy or export it again.") from error
    singles = [name for name, stored in about.readstat_variable_types.items() if stored == "float"]
    frame = frame.astype({n: "float32" for n in singles if frame[n].dtype.kind == "f"})
    key, coded = keys_among(frame.columns), []
    numeric, verbatim = (set(map(key, names)) for names in (declared.numeric, declared.verbatim))
    for name in (name for name in frame.columns if labels.get(name)):
        meanings: dict[Any, str] = labels[name]
        unknown = {c for c in meanings if _UNKNOWN.match(meanings[c].lower())}
        codes = frame[name].dropna().unique().tolist()
        # An age with one labelled code, or a scale with labelled ends, stays a number.
        labelled = len(meanings) > 1 and 3 * sum(c in meanings for c in codes) > 2 * len(codes)
        if key(name) not in numeric and (labelled or key(name) in verbatim):
            frame[name] = frame[name].map({code: meanings.get(code, spell(code)) for code in codes})
            coded.append(name)
        else:
            frame[name] = frame[name].mask(frame[name].isin(unknown))
    return replace(read_frame(frame), coded=coded)
