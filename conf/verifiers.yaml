# The calibrations that the suite brings, as `tunesteer calibrate` stores them. docs/verifier.md has the method.
MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli:
  entailment: 0.8
  contradiction: 0.5
  agreement: {kappa: 0.5698, pairs: 205, contradictions: 12, found: 5, false_alarms: 11}
MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli:
  entailment: 0.95
  contradiction: 0.5
  agreement: {kappa: 0.4855, pairs: 205, contradictions: 12, found: 1, false_alarms: 11}
facebook/bart-large-mnli:
  entailment: 0.1
  contradiction: 0.5
  agreement: {kappa: 0.53, pairs: 205, contradictions: 12, found: 3, false_alarms: 10}
