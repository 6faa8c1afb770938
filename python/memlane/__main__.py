"""`python -m memlane`."""

from memlane._cli import main

if __name__ == "__main__":
    main()
