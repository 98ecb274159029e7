"""What training and inference share: the job, the model with its session, and one pass over a dataset."""
