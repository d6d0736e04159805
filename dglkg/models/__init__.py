"""The models. Each describes itself in a spec, which `registry` lists."""
