"""`python -m dosekit`, for where pip's folder of commands is not on the PATH."""

from dosekit._app.cli import main

if __name__ == "__main__":
    main()
