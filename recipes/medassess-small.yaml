# tunesteer steer recipe=medassess-small
about: The same five tables on one small backbone of each family, open-book, with the wide default grid. Runs on CPUs.
models: [smollm2-135m, flan-t5-base, roberta-base]
tasks: [clinical-tf]
methods: [medassess, medassess-global, medassess-unrouted, medassess-literal, random-vector, shuffled-labels,
  probe, conditional, majority, bag-of-words]
report: paper
settings:
  open_book: true
  steering.grid_fc: true
