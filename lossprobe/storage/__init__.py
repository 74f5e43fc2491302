"""Cases on disk: our own format, and the batches that people dump."""
