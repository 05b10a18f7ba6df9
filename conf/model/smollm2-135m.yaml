name: smollm2-135m
path: HuggingFaceTB/SmolLM2-135M-Instruct
role: generalist
chat: true
rates: [2.0e-5, 5.0e-5, 1.0e-4]
shape:
  model_type: llama
  vocab_size: 49152
  hidden_size: 576
  intermediate_size: 1536
  num_hidden_layers: 30
  num_attention_heads: 9
  num_key_value_heads: 3
  max_position_embeddings: 8192
  tie_word_embeddings: true
