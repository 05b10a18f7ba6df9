name: smollm2-360m
path: HuggingFaceTB/SmolLM2-360M-Instruct
role: generalist
chat: true
rates: [2.0e-5, 5.0e-5, 1.0e-4]
shape:
  model_type: llama
  vocab_size: 49152
  hidden_size: 960
  intermediate_size: 2560
  num_hidden_layers: 32
  num_attention_heads: 15
  num_key_value_heads: 5
  max_position_embeddings: 8192
  tie_word_embeddings: true
