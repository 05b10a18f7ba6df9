# tunesteer finetune recipe=bolton-medqa-medmcqa dry_run=true
about: Bolton et al.'s Mistral 7B trained on MedQA and MedMCQA, with the grid of their table B.2. Needs GPUs.
models: [mistral]
tasks: [medqa+medmcqa]
methods: [full]
seeds: [0]  # the sweep repeats every setting with three seeds of its own
settings:
  prompt: bolton-long
  sweep: auto
  train.lr: [4.0e-7, 5.0e-7, 1.0e-6, 2.0e-6]
