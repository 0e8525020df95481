"""`python -m bayesplug`."""

from bayesplug.cli import main

if __name__ == "__main__":
    main()
