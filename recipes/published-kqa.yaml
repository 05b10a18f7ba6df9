# tunesteer corpus && tunesteer compare recipe=published-kqa
about: The leaderboard's K-QA rows, on 1,000 pairs of the corpus.
models: [flan-t5-small]
tasks: [kqa]
settings: {train_size: 1000}
parts:
  - methods: [medassess]
    settings: {steering.alphas: [0, -16, -4, -1, 1, 4, 16]}
  - methods: [full]
    settings: {sweep: none, train.lr: 1.0e-3, train.epochs: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
