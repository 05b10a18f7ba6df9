"""What a method is.

A method is a module with `fit(bench, method) -> list[Fit]`. It gets the backbone, the training items and the
dev items, never the test items, and returns one `Fit` for each of `bench.settings.seeds(method)`.
"""
