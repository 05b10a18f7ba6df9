name: gemma3
path: google/gemma-3-27b-it
role: generalist
chat: true
rates: [5.0e-7, 1.0e-6, 2.0e-6]
shape:
  model_type: gemma3
  text_config:
    vocab_size: 262208
    hidden_size: 5376
    intermediate_size: 21504
    num_hidden_layers: 62
    num_attention_heads: 32
    num_key_value_heads: 16
    max_position_embeddings: 131072
    head_dim: 128
    sliding_window: 1024
  vision_config:
    hidden_size: 1152
    intermediate_size: 4304
    num_hidden_layers: 27
    num_attention_heads: 16
    image_size: 896
    patch_size: 14
    vision_use_head: false
