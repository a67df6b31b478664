"""The settings for the people who label."""

from common.study.fields import Settings, Text, setting
from common.study.scopes import Scope


class LabellingSettings(Settings):
    instructions: Text | None = setting(
        None,
        "How to label, shown as plain text on each site's page.",
        Scope.DEPLOYMENT,
        max_length=20_000,
    )
    class_descriptions: dict[Text, Text] = setting(
        {},
        'What each class means, for the same page: `{urgent = "See within 10 minutes"}`.',
        Scope.DEPLOYMENT,
    )
    label_twice: float = setting(
        0.0,
        "The share of queried rows that a second person also labels, blind, on the page.",
        Scope.DEPLOYMENT,
        ge=0,
        le=1,
    )
