"""python -m suites.compare"""

from suites.cli.main import start

if __name__ == "__main__":
    start("compare")
else:
    from suites.cli.compare import main as main
