name: flan-t5-xl
path: google/flan-t5-xl
role: generalist
chat: false
rates: [2.0e-5, 5.0e-5, 1.0e-4]
shape:
  model_type: t5
  vocab_size: 32128
  d_model: 2048
  d_ff: 5120
  num_layers: 24
  num_heads: 32
  feed_forward_proj: gated-gelu
  tie_word_embeddings: false
