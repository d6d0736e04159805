"""The models that KGAT, KPRN and the hybrid are compared with."""
