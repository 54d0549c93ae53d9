"""python -m suites.run"""

from suites.cli.main import start

if __name__ == "__main__":
    start("run")
else:
    from suites.cli.run import main as main
