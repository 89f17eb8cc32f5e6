"""The settings that a job searches, and their trials."""
