"""What belongs to a Trainer: precision, loggers, checkpoints and the run folder."""
