"""Speed and memory, measured beside the peers. `make speed` runs them all."""
