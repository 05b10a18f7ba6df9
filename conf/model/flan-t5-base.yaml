name: flan-t5-base
path: google/flan-t5-base
role: generalist
chat: false
rates: [5.0e-5, 1.0e-4, 3.0e-4]
shape:
  model_type: t5
  vocab_size: 32128
  d_model: 768
  d_ff: 2048
  num_layers: 12
  num_heads: 12
  feed_forward_proj: gated-gelu
  tie_word_embeddings: false
