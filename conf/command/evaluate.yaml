about: The backbone as it is.
models: [smollm2-135m]
tasks: [medqa]
