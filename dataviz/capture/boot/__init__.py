"""Holds nothing but the start-up hook, since this whole folder goes on a job's import path."""
