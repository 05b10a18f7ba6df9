name: bert-base-cased
path: google-bert/bert-base-cased
role: generalist
chat: false
rates: [1.0e-5, 2.0e-5, 5.0e-5]
shape:
  model_type: bert
  vocab_size: 28996
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  max_position_embeddings: 512
