"""One module for each method, and the presets that name them."""
