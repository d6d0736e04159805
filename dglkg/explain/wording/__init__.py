"""How a path reads as a sentence."""
