"""From a model, rows and a threat model to figures. The estimators, `evaluate_table` and audits share this."""
