"""`python -m taichi_sim` is the `taichi-sim` command."""

from taichi_sim.cli.main import main

if __name__ == "__main__":
    main()
