# tunesteer corpus && tunesteer compare recipe=kqa-whole-corpus dry_run=true
about: K-QA, with steering and fine-tuning on the whole corpus, each chosen by dev loss. Needs a GPU.
models: [smollm2-135m]
tasks: [kqa]
methods: [medassess, trained-vector, loreft, suffix-reft, lora, full]
settings: {sweep: adaptive}
