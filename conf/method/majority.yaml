name: majority
module: bench.methods.majority
about: Always the commonest training label.
kind: baseline
