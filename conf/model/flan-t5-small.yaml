name: flan-t5-small
path: google/flan-t5-small
role: generalist
chat: false
rates: [1.0e-4, 3.0e-4, 1.0e-3]
shape:
  model_type: t5
  vocab_size: 32128
  d_model: 512
  d_ff: 1024
  num_layers: 8
  num_heads: 6
  feed_forward_proj: gated-gelu
  tie_word_embeddings: false
