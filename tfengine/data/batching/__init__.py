"""Plan an epoch's batches from the lengths of its sequences. Start reading at `planning`."""
