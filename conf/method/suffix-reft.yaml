name: suffix-reft
module: bench.methods.steering.suffix_reft:SuffixReft
about: Low-rank shifts at the answer position, trained by gradient against prompts that are read once.
kind: steering
repeats: 1
