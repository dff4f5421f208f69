"""`python -m ncet_import.cli`."""

from ncet_import.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
