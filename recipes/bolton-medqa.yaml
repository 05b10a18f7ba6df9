# tunesteer finetune recipe=bolton-medqa dry_run=true
about: Bolton et al.'s four-model comparison on MedQA, with the grids of their table B.1. Needs GPUs.
models: [biogpt-large, biomedlm, llama2, mistral]
tasks: [medqa]
methods: [full]
seeds: [0]  # each sweep repeats every setting with three seeds of its own
settings:
  prompt: bolton
  sweep: auto
