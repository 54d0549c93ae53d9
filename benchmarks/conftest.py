def pytest_addoption(parser):
    parser.addoption(
        "--cases", default="", metavar="FLAGS", help="suites.run's case filters and --device, quoted"
    )
