"""The commands: the only argparse, and all terminal output."""
