"""What becomes of the files that a visitor brings. Nothing here draws, so all of it can run in a job."""
