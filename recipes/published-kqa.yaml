# tunesteer corpus && tunesteer compare recipe=published-kqa
about: The leaderboard's K-QA rows, on the whole corpus. docs/results.md says how dev chose the methods and learning rates.
models: [pythia-14m]
tasks: [kqa]
settings: {verifier: MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli, sweep: none, train.schedule: linear}
parts:
  - methods: [medassess]
  - methods: [suffix-reft]
    settings: {train.lr: 1.0e-2, train.epochs: 1}
  - methods: [full]
    settings: {train.lr: 1.0e-4, train.epochs: 2}
