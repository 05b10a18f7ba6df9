"""Accuracy, factual consistency, safety errors and paired statistics, from predictions alone."""
