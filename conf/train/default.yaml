lr: null
epochs: null
