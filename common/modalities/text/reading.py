"""Texts come in tables."""

from common.modalities.protocol import Input
from common.modalities.table.reading import has_test_part as has_test_part
from common.modalities.table.reading import read as read
from common.modalities.table.reading import read_new as read_new
from common.study.data import DataSettings


def takes(source: Input, study: DataSettings) -> bool:
    return bool(study.text)
