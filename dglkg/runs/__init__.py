"""RUN folders: their manifest, their checkpoints, and the lock that a training holds."""
