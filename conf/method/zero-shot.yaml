name: zero-shot
module: bench.methods.prompting
about: The backbone as it is.
kind: baseline
needs_training: false
options: {shots: 0}
