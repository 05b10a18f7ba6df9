name: biogpt-large
path: microsoft/BioGPT-Large
role: specialist
twin: gpt2-xl
chat: false
rates: [5.0e-6, 1.0e-5, 2.0e-5]  # Bolton et al., table B.1
shape:
  model_type: biogpt
  vocab_size: 57717
  hidden_size: 1600
  intermediate_size: 6400
  num_hidden_layers: 48
  num_attention_heads: 25
  max_position_embeddings: 2048
