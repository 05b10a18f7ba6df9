# tunesteer compare recipe=published-tasks
about: The leaderboard's rows on evidence-inference, mqp and ktas.
models: [pythia-14m]
methods: [majority, bag-of-words, question-only, evidence-only, label-bias, probe, medassess, shuffled-labels,
  conditional, suffix-reft, full]
settings:
  verifier: none
  sweep: adaptive
  train.lr: [1.0e-5, 3.0e-5, 1.0e-4]
  train.epochs: [1, 2, 3, 5, 7, 10]
  methods.suffix-reft.repeats: 3
parts:
  - {tasks: [evidence-inference], settings: {open_book: true}}
  - {tasks: [ktas, mqp]}
