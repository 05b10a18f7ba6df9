name: medassess-global
module: bench.methods.steering.medassess
about: One vector from all items.
kind: control
options: {vectors: pooled}
