"""Tune or Steer: fine-tuning beside activation steering, for clinical question answering."""
