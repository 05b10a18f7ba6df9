# tunesteer compare recipe=three-families dry_run=true
about: The leaderboard's three tasks on a larger decoder, T5 and an encoder, and two large models steered. Needs a GPU.
models: [smollm2-135m, flan-t5-small, distilroberta]
tasks: [evidence-inference]
methods: [majority, bag-of-words, question-only, evidence-only, label-bias, probe, medassess, shuffled-labels,
  conditional, suffix-reft, full]
settings: {sweep: adaptive, open_book: true, methods.suffix-reft.repeats: 3}
parts:
  - {}
  - {tasks: [ktas, mqp], settings: {open_book: false}}
  - models: [flan-t5-large, smollm2-1.7b]
    methods: [label-bias, medassess, conditional, suffix-reft]
  - methods: [suffix-reft, lora, loreft, trained-vector]
