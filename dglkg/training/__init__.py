"""The one epoch loop, one step module per model, and checkpoints."""
