name: gpt2-medium
path: openai-community/gpt2-medium
role: generalist
chat: false
rates: [5.0e-6, 1.0e-5, 2.0e-5]
shape:
  model_type: gpt2
  vocab_size: 50257
  n_embd: 1024
  n_layer: 24
  n_head: 16
  n_positions: 1024
