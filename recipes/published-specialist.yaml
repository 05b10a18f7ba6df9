# tunesteer compare recipe=published-specialist model=runs/kqa/pythia-14m/full-seed0-<id>
about: The leaderboard's stand-in for a medical model. Give model= the fine-tuning run that published-kqa made.
methods: [label-bias, medassess, conditional, suffix-reft, full]
settings:
  verifier: none
  sweep: adaptive
  train.lr: [1.0e-5, 3.0e-5, 1.0e-4]
  train.epochs: [1, 2, 3, 5, 7, 10]
  methods.suffix-reft.repeats: 3
parts:
  - {tasks: [evidence-inference], settings: {open_book: true}}
  - {tasks: [ktas, mqp]}
