name: medassess-literal
module: bench.methods.steering.medassess
about: The paper's equation as written, just before the output matrix. A constant logit bias.
kind: control
options: {vectors: routed, at_head: true}
