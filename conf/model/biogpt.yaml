name: biogpt
path: microsoft/biogpt
role: specialist
twin: gpt2-medium
chat: false
rates: [5.0e-6, 1.0e-5, 2.0e-5]
shape:
  model_type: biogpt
  vocab_size: 42384
  hidden_size: 1024
  intermediate_size: 4096
  num_hidden_layers: 24
  num_attention_heads: 16
  max_position_embeddings: 1024
