name: medassess
module: bench.methods.steering.medassess
about: MedAssess-X, a mean-difference vector for each category, picked by a router.
kind: steering
options: {vectors: routed}
