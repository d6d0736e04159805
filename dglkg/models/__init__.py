"""The models. Each module or package here is one, has its name, and describes itself in `SPEC`."""
