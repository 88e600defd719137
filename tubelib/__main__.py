"""``python -m tubelib`` is the ``tubelib`` command."""

from tubelib.compendium.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
