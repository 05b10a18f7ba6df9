name: t5-large
path: google-t5/t5-large
role: generalist
chat: false
rates: [5.0e-5, 1.0e-4, 3.0e-4]
shape:
  model_type: t5
  vocab_size: 32128
  d_model: 1024
  d_ff: 4096
  num_layers: 24
  num_heads: 16
