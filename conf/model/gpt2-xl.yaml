name: gpt2-xl
path: openai-community/gpt2-xl
role: generalist
chat: false
rates: [5.0e-6, 1.0e-5, 2.0e-5]
shape:
  model_type: gpt2
  vocab_size: 50257
  n_embd: 1600
  n_layer: 48
  n_head: 25
  n_positions: 1024
