"""Ranks, and the exchange of rows among them. Only this package imports torch.distributed."""
