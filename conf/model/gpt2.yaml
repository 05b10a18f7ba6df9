name: gpt2
path: openai-community/gpt2
role: generalist
chat: false
rates: [2.0e-5, 5.0e-5, 1.0e-4]
shape:
  model_type: gpt2
  vocab_size: 50257
  n_embd: 768
  n_layer: 12
  n_head: 12
  n_positions: 1024
