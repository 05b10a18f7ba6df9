# tunesteer steer recipe=medassess
about: Ray et al.'s five tables on their nine backbones, with their grid and greedy answers. Needs GPUs.
models: [gemma3, llama3, mistral-instruct, deepseek, t5-large, flan-t5-xl, biobert, pubmedbert, biogpt]
tasks: [clinical-tf]
methods: [medassess, medassess-global, medassess-unrouted, medassess-literal, random-vector, shuffled-labels,
  probe, conditional, majority, bag-of-words]
report: paper
settings:
  prompt: medassess
  mode: generate
  steering.layers: [-2]
  steering.alphas: [0, 0.5, 1, 1.5]
  steering.grid_fc: true
