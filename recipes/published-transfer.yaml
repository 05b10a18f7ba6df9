# tunesteer evaluate recipe=published-transfer model=runs/kqa/flan-t5-small/full-seed0-<id>
about: The leaderboard's specialist. Give model= the fine-tuning run that published-kqa made.
methods: []
parts:
  - {tasks: [clinical-tf], settings: {open_book: true}}
  - {tasks: [medqa]}
  - {tasks: [medmcqa], settings: {verifier: none}}
