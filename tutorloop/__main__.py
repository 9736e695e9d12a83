import sys

from tutorloop.shadowing import Shadowed

if __name__ == "__main__":
    try:
        from tutorloop.cli import main
    except Shadowed as error:
        sys.exit(f"error: {error}")
    main()
