"""Methods that change activations and leave the weights alone."""
