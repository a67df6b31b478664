"""The checks that a reply must pass before any of it is used."""

import numpy as np

from common.modalities.schema import Schema
from common.modalities.table.levels import levels_of
from common.protocol.artifact import expand
from common.protocol.curves import as_effects
from common.protocol.replies import Findings, Part, Status, Update
from common.protocol.requests import Adding, Train
from common.protocol.statistics.vectors import adds_up, vector_length
from common.protocol.wire import MalformedError
from common.record import Array
from common.rules import follows_schema

MAX_WEIGHT = 1e6
MAX_GROWTH = 2  # of a site's file, before the site has to describe it again


def screen_update(reply: Update, request: Train, schema: Schema, rows: int) -> None:
    screen_status(reply.status, rows)
    if own := reply.weights:
        sent = request.weights
        _screen_array("weights", own.parameters, sent.parameters.shape, np.float32, MAX_WEIGHT)
        _screen_array("weights", own.buffers, sent.buffers.shape, np.float32, MAX_WEIGHT**2)
    if (own or reply.trained_on) and not (
        request.plan and 0 < reply.trained_on == reply.status.trainable
    ):
        raise MalformedError("weights that rest on no labels")
    if reply.findings:
        if not request.review:
            raise MalformedError("findings that were not asked for")
        _screen_findings(reply.findings, schema)


def _screen_findings(findings: Findings, schema: Schema) -> None:
    if own := findings.explanation:
        for each in filter(None, [own, own.unaligned]):
            expand(each.artifact, (len(schema.classes), len(schema.features.names)))
        if own.own_relation:
            expand(own.own_relation, (len(schema.classes), len(schema.columns)))
        if own.curves:
            if not schema.has_only_columns:
                raise MalformedError("effects of columns that the study lacks")
            as_effects(own.curves, len(schema.classes), levels_of(schema))
    if not all(follows_schema(rule, schema) for rule in findings.drafts):
        raise MalformedError("a rule that the schema does not allow")


def screen_site_vector(reply: Part, request: Adding) -> None:
    vector, shape = reply.site_vector, (vector_length(request.site_statistics),)
    if vector is None:
        return
    if (vector.shape, vector.dtype) != (shape, "u8") or not adds_up(vector, 1):
        raise MalformedError("counts of the wrong shape")


def screen_status(status: Status, rows: int) -> None:
    if status.trainable > min(status.labels, MAX_GROWTH * rows):
        raise MalformedError("more labels than it has rows")


def _screen_array(
    what: str, array: Array, shape: tuple[int, ...], dtype: type, most: float
) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise MalformedError(f"{what} of the wrong shape")
    if not np.abs(array).max(initial=0) <= most:
        raise MalformedError(f"{what} that are not finite, or far too large")
