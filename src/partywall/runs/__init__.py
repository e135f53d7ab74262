"""The run folder: write, find and read. Private."""
