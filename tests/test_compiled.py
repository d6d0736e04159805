import shutil
import subprocess
import sys

from tests.support import ROOT

CALLEE = "from dglkg.compiled import compiled\n@compiled()\ndef inner():\n    return {}\n"
CALLER = "from dglkg.callee import compiled, inner\n@compiled()\ndef outer():\n    return inner()\n"
SCRIPT = "from dglkg.caller import outer; print(outer(), len(outer.stats.cache_hits))"


def test_machine_code_is_cached_until_any_file_of_the_package_changes(tmp_path):
    package = shutil.copytree(
        ROOT / "dglkg", tmp_path / "dglkg", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "caller.py").write_text(CALLER)
    answers = []
    for value in (1, 1, 22):
        (package / "callee.py").write_text(CALLEE.format(value))
        answers.append(
            subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True).split()
        )
    assert answers == [["1", "0"], ["1", "1"], ["22", "0"]]
