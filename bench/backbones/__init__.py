"""Models: loading, one layout per architecture, scoring and generation."""
