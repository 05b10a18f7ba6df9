# tunesteer compare recipe=published-larger
about: The leaderboard's rows for a larger backbone on the same three tasks, steered only.
models: [flan-t5-small]
methods: [label-bias, probe, medassess, shuffled-labels, conditional, suffix-reft]
settings: {verifier: none, sweep: adaptive}
parts:
  - {tasks: [evidence-inference], settings: {open_book: true}}
  - {tasks: [ktas, mqp]}
