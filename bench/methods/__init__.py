"""Ways to get answers from a backbone, given labelled training and dev items."""
