"""`python -m coreshift`, which is how torchrun starts a rank."""

from coreshift.app.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
