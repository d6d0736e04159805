"""The event log: taking rows into it, what each event means, and the pairs and splits that follow."""
