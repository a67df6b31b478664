"""Sites that mean different things by one column: another unit, or other codes for the label."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from statistics import median_low

from common.modalities.profile import Profile
from common.modalities.table.profile import column_keys
from common.study.data import DataSettings
from common.study.names import column_key, value_key

NEAREST_UNITS = 0.85  # in doublings: a little under pounds to kilograms
UNLIKE_SPREADS = 1.6  # likewise


def objections(study: DataSettings, profiles: Mapping[str, Profile]) -> Iterator[tuple[str, str]]:
    """Each site that differs and has not been declared to, with what to do about it."""
    yield from _other_labels(study, profiles)
    by_column: dict[str, dict[str, tuple[float, float]]] = {}
    names: dict[str, str] = {}
    key_of = column_keys(profiles.values())
    for site, profile in profiles.items():
        for column in profile.columns:
            if column.typical and not _is_declared(study, site, column.name):
                name = names.setdefault(key_of(column.name), column.name)
                by_column.setdefault(name, {})[site] = column.typical
    for name, typical in by_column.items():
        yield from _other_units(name, typical, profiles)


def _other_units(
    name: str, typical: Mapping[str, tuple[float, float]], profiles: Mapping[str, Profile]
) -> Iterator[tuple[str, str]]:
    # Of two, the larger site is taken to be right.
    middles = [own for own, _ in typical.values()]
    reference = max(typical, key=lambda site: profiles[site].rows)
    if len(typical) > 2:
        reference = next(site for site in typical if typical[site][0] == median_low(middles))
    usual, usual_spread = typical[reference]
    for site, (own, spread) in typical.items():
        apart, unlike = abs(own - usual), abs(spread - usual_spread)
        # Another unit leaves the spread of the logarithms as it was. A shift, as from young people
        # to old, changes it as much as the median.
        is_scaled = unlike < min(apart / 2, UNLIKE_SPREADS)
        if is_scaled and apart > max(NEAREST_UNITS, 2 ** max(spread, usual_spread)):
            factor = f"{2 ** (usual - own):.2g}"
            yield (
                site,
                f"'{name}' is about {2**own:.3g} at {site} but {2**usual:.3g} at {reference}, as "
                f"if in another unit. Declare the exact factor, near {factor}, or 1 if the people "
                f"""really differ: --set 'recode={{"{site}" = {{"{name}" = {float(factor)}}}}}'""",
            )


def _other_labels(
    study: DataSettings, profiles: Mapping[str, Profile]
) -> Iterator[tuple[str, str]]:
    """A site may lack classes. Two that each have a class which the other lacks may disagree."""
    label = study.label or "label"
    named = {
        frozenset(map(value_key, profile.classes)): site
        for site, profile in reversed(list(profiles.items()))
        if len(profile.classes) >= 2 and not _is_declared(study, site, label)
    }
    every = frozenset[str]().union(*named)
    for (first, one), (second, other) in combinations(reversed(named.items()), 2):
        is_binary = len(first) == len(second) == 2
        differ = first.isdisjoint(second) or (is_binary and every not in named)
        if differ and not study.classes:
            yield (
                other,
                f"In '{label}', {one} uses the labels {', '.join(profiles[one].classes)}, and "
                f"{other} uses {', '.join(profiles[other].classes)}. Set `label-map` or `recode` "
                "if they are coded differently, or list them all in `classes` if they are "
                "different classes",
            )


def _is_declared(study: DataSettings, site: str, column: str) -> bool:
    """Then the site's values are taken as they come."""
    return any(
        value_key(name) == value_key(site) and rules.get(own) in (1, {})
        for name, rules in study.recode.items()
        for own in rules
        if column_key(own) == column_key(column)
    )
