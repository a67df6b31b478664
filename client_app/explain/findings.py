"""What a site tells of the global model: its explanation and, in its turn, its rules."""

from client_app.data.rows import Rows
from client_app.explain.explainer import Explainer
from client_app.explain.private_artifacts import explain_privately
from client_app.explain.private_effects import explain_table_privately
from client_app.explain.rule_drafts import draft_rules
from client_app.explain.table_explainer import TableExplainer
from client_app.privacy.ledger import Ledger
from client_app.training.determinism import seeded
from common.models import top_k
from common.protocol.artifact import expand
from common.protocol.replies import Findings
from common.protocol.requests import Review
from common.study import Study


def explainer_of(
    training: Rows, held_out: Rows, review: Review, study: Study
) -> Explainer | TableExplainer:
    if training.schema.has_only_columns:
        return TableExplainer(training, held_out, review, study)
    return Explainer(training, held_out, review, top_k(study, training.schema), study.min_count)


def findings_of(
    training: Rows, held_out: Rows, review: Review, round_: int, ledger: Ledger
) -> Findings:
    """Of the model that the round before `round_` made."""
    study, schema = ledger.study, training.schema
    explanation = None
    if study.explain and study.epsilon:
        privately = explain_table_privately if schema.has_only_columns else explain_privately
        explanation = privately(training, review, round_ - 1, ledger)
    elif study.explain:
        with seeded(training, study.seed, "explain", round_):
            explanation = explainer_of(training, held_out, review, study).explain()
    if study.dp_sgd or not review.draft_rules:
        return Findings(explanation=explanation)
    guide = explanation or TableExplainer(training, held_out, review, study).unaligned()
    attributions = expand(guide.artifact, (len(schema.classes), len(schema.features.names)))
    return Findings(
        explanation=explanation, drafts=draft_rules(training, attributions, study.min_count)
    )
