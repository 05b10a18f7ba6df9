"""Questions: items, readers, public sources, splits and prompts."""
