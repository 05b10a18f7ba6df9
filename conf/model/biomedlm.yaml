name: biomedlm
path: stanford-crfm/BioMedLM
role: specialist
twin: gpt2-xl  # the largest GPT-2, but 1.6B parameters against 2.6B, so size still favours the specialist
chat: false
rates: [1.0e-6, 2.0e-6, 5.0e-6]  # Bolton et al., table B.1
shape:
  model_type: gpt2
  vocab_size: 28896
  n_embd: 2560
  n_layer: 32
  n_head: 20
  n_positions: 1024
  bos_token_id: 28895
  eos_token_id: 28895
