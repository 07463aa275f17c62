"""`python -m pintcomm` is the `pintcomm` command."""

from pintcomm.cli import main

if __name__ == "__main__":
    main()
