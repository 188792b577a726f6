"""Connected components, statistics for each label, and distance transforms."""
