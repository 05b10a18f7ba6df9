about: A seeded sweep of full fine-tuning, then the winner on test.
models: [smollm2-135m]
tasks: [medqa]
methods: [full]
