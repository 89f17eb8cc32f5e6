"""A study's runs and stimuli on one clock, and the readers of their files."""
