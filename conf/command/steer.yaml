about: Steering and its controls. No weight changes.
models: [smollm2-135m]
tasks: [medqa]
always: [label-bias]
methods: [majority, bag-of-words, question-only, evidence-only, probe, medassess, shuffled-labels, conditional, suffix-reft]
closed_only: [suffix-reft]  # on long-form answers it costs nearly as much as fine-tuning
settings: {sweep: adaptive}
