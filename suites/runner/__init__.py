"""A run: its cases shared out among devices or Slurm jobs, and its file."""
