"""Texts are shown with their table's other cells."""

from common.modalities.table.display import show as show
