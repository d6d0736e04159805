"""No module imports itself by way of others. `lint-imports` checks the layers, and circles of folders."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_circle():
    # This counts imports inside functions and for type checking, and those of a package's `__init__`.
    graph = grimp.build_graph("dglkg", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "dglkg.errors" in imports["dglkg.config"]
    TopologicalSorter(imports).prepare()
