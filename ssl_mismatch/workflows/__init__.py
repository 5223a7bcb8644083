"""Jobs that users run on trained models and on their folders."""
