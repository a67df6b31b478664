"""What leaves a site, gathered from the declarations."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, get_args, get_type_hints

from common.protocol.replies import Reply
from common.protocol.statistics import STATISTICS
from common.record import Disclosure, Guard, Record
from common.study import Study
from common.study.privacy import PrivacySettings

_ORDER = get_args(get_type_hints(Disclosure)["when"])


class Entry(NamedTuple):
    disclosure: Disclosure
    summed: bool  # or else the coordinator gets it site by site


@cache
def declared(kind: type[Record]) -> dict[str, Disclosure | list[type[Record]]]:
    """For each field of a reply: its declaration, or the records that it is made of."""
    fields: dict[str, Disclosure | list[type[Record]]] = {}
    for name, field in kind.model_fields.items():
        own = [each for each in field.metadata if isinstance(each, Disclosure)]
        parts = [field.annotation, *get_args(field.annotation)]
        records = [each for each in parts if isinstance(each, type) and issubclass(each, Record)]
        if own or records:
            fields[name] = own[0] if own else records
        elif name != "type":
            raise TypeError(f"{kind.__name__}.{name} has no Disclosure, so it cannot be sent.")
    return fields


def entries() -> list[Entry]:
    def within(kind: type[Record]) -> Iterator[Disclosure]:
        for field in declared(kind).values():
            if isinstance(field, Disclosure):
                yield field
            else:
                yield from (each for part in field if part is not kind for each in within(part))

    found = [Entry(each, False) for reply in get_args(Reply) for each in within(reply)]
    found += [Entry(each.disclosure, True) for each in STATISTICS]
    return sorted(dict.fromkeys(found), key=lambda entry: _ORDER.index(entry.disclosure.when))


def permits(study: PrivacySettings, disclosure: Disclosure) -> bool:
    if study.epsilon and not disclosure.under_epsilon:
        return False
    return not (study.dp_sgd and disclosure.under_dp_sgd == "withheld") and not (
        study.secure_aggregation and disclosure.guard is Guard.UNMASKED_ONLY
    )


def account_of(study: Study) -> list[Entry]:
    """Return what real sites may send. Without secure aggregation, all goes site by site."""
    has_masks = study.secure_aggregation is None or study.has_masks(simulated=False)
    return [
        Entry(disclosure, summed and has_masks)
        for disclosure, summed in entries()
        if permits(study, disclosure) and (has_masks or disclosure.guard is not Guard.MASKED_ONLY)
    ]
