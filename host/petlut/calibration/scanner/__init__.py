"""Many blocks in one folder: batches, names, workers and corrections."""
