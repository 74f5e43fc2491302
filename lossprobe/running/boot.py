"""The script that every process of ours starts from: `boot.py MODULE ARGUMENT...` calls that module's `main`.

The package is loaded by path, so that nothing else of the parent's environment reaches another one.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose files would hide modules of the same name

    import importlib.util
    from pathlib import Path

    spec = importlib.util.spec_from_file_location("lossprobe", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["lossprobe"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["lossprobe"])
    importlib.import_module(f"lossprobe.running.{sys.argv[1]}").main(*sys.argv[2:])
