"""python -m suites.doctor"""

from suites.cli.main import start

if __name__ == "__main__":
    start("doctor")
else:
    from suites.cli.doctor import main as main
