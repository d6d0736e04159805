"""Training, for any model: the job, the epoch loop, checkpoints and the optimiser. It imports no model."""
