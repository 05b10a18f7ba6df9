# tunesteer compare recipe=published-exams
about: The leaderboard's MedQA and MedMCQA rows. They were fitted on subsets; see docs/results.md.
methods: [majority, bag-of-words, label-bias, probe, medassess, shuffled-labels, conditional]
settings: {sweep: auto, verifier: facebook/bart-large-mnli}
parts:
  - {models: [pythia-14m, flan-t5-small, smollm2-135m], tasks: [medqa]}
  - {models: [pythia-14m, flan-t5-small], tasks: [medmcqa], settings: {verifier: none}}
  - models: [pythia-14m]
    tasks: [medqa]
    methods: [full]
    settings: {train.lr: [3.0e-5, 1.0e-4, 3.0e-4], train.epochs: [1, 2, 3, 5, 7, 10]}
  - models: [pythia-14m]
    tasks: [medmcqa]
    methods: [full]
    settings: {verifier: none, train.lr: [1.0e-5, 3.0e-5, 1.0e-4], train.epochs: [3, 5, 8, 12, 16, 20, 24]}
