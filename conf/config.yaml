defaults:
  - model: null
  - task: null
  - prompt: default
  - train: default
  - sweep: auto
  - engine: auto
  - launcher: local
  - wandb: "off"
  - _self_

open_book: false
mode: likelihood # or generate: 32 greedy tokens, read as an answer
seed: 0
train_size: null
limit: null
dtype: auto
backend: auto # or reference: the model's own forward pass, hooks and generate
verifier: MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli
hourly_rate: null
data_dir: null
corpus: null # the folder of a built corpus; null: out
out: runs
dry_run: false
disk_gib: null # the most that training may hold under out; null: the free disk
ignore_estimates: false

long_form:
  max_tokens: 256
  dev_items: 200 # null: the whole dev split
  thresholds: null # null: those of the verifier's calibration

verifier_server: # for a URL as verifier
  model: null
  concurrency: 4
  retries: 8
  timeout: 120
  options: {temperature: 0, max_tokens: 16} # sent with each request; null leaves one out

steering:
  layers: null # null: each method's own grid
  alphas: null
  scale: auto # norm: α counts lengths of the hidden state; none: α multiplies the vector; auto: none if alphas is set
  positions: answer
  exemplars: 200 # per category, for a mean-difference vector
  max_items: 4096 # training items whose activations are read
  grid_fc: false # true: FC for every cell on dev, not only to break ties
  router:
    path: FacebookAI/roberta-base
    lr: 2.0e-5
    batch_size: 16
    epochs: 5
    max_items: 4096
