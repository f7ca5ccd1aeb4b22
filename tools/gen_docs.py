"""Write docs/reference/api.md and tests/public_names.txt from the package's docstrings and signatures, and
docs/reference/faults.md from its table of cuDNN's faults.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.path[:0] = [str(ROOT), str(ROOT / "bindings")]  # this checkout, whatever is installed
    from docgen import faults, render, surface

    sections = surface.sections()
    (ROOT / "docs/reference/api.md").write_text(render.index(sections), "utf-8")
    (ROOT / "docs/reference/faults.md").write_text(faults.page(), "utf-8")
    (ROOT / "tests/public_names.txt").write_text(render.names(sections), "utf-8")
    missing = render.undocumented(sections)
    for name in missing:
        print(f"no docstring: {name}", file=sys.stderr)
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
